"""Where libraries look for parts of `library`."""

from penlight._names.discovery import explain_gaps

explain_gaps(__name__)
