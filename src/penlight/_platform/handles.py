"""Handles of shared memory, and their ways to another process. posix/ documents each function."""

import sys

if sys.platform == "win32":
    from penlight._platform.windows.handles import *
else:
    from penlight._platform.posix.handles import *
