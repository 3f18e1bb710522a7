"""Times statements, and compares the times."""

from penlight._names import discovery
from penlight.utils.benchmark._compare import Compare
from penlight.utils.benchmark._measurement import Measurement, TaskSpec, select_unit, trim_sigfig
from penlight.utils.benchmark._timer import Language, Timer, set_torch_threads, timer

__all__ = [
    "Compare", "Language", "Measurement", "TaskSpec", "Timer", "select_unit", "set_torch_threads", "timer",
    "trim_sigfig",
]  # fmt: skip

discovery.explain_gaps(__name__)
