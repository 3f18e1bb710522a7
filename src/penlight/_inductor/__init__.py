"""The names under which programs tune PyTorch's code generator, which penlight does not have."""

from penlight._names.discovery import explain_gaps

explain_gaps(__name__)
