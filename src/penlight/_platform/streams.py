"""Streams between two processes, which can bring handles of shared memory along."""

import sys

if sys.platform == "win32":
    from penlight._platform.windows.streams import *
else:
    from penlight._platform.posix.streams import *
