"""What saving and loading need of a file system. posix/ documents each function."""

import sys

if sys.platform == "win32":
    from penlight._platform.windows.files import *
else:
    from penlight._platform.posix.files import *
