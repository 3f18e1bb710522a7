"""The names that TorchScript programs import for their annotations."""

from typing import Dict, List, Optional, Tuple  # noqa: F401, UP035

BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = list
