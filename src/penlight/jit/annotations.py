"""The names that TorchScript programs import for their annotations."""

from typing import Any, Dict, List, Optional, Tuple, Union  # noqa: F401, UP035

from penlight._jit_internal import BroadcastingList1, BroadcastingList2, BroadcastingList3, Future  # noqa: F401
