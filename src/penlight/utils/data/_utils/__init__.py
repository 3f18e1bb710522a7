"""What a DataLoader is made of."""

import atexit
from types import ModuleType

from penlight._names.discovery import submodule

# For libraries that run workers of their own, as torchdata does.
HAS_NUMPY = True
MP_STATUS_CHECK_INTERVAL = 5.0  # seconds between looks at whether the other process lives
python_exit_status = False
atexit.register(globals().update, python_exit_status=True)


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
