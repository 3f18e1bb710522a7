"""The names under which libraries look for a compiled module. All but that class are import-only."""

from penlight._dynamo.eval_frame import OptimizedModule as OptimizedModule
from penlight._names.discovery import explain_gaps

explain_gaps(__name__)
