"""Signatures of the ops for editors and type checkers. `make stubs` writes the files beside this one."""
