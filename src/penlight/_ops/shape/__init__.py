"""Views, copies and joins."""
