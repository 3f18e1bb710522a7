"""Every op, defined once, a file per family. docs/architecture.md shows how to add one."""
