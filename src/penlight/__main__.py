"""`python -m penlight COMMAND`."""

import sys

from penlight._cli import main

if __name__ == "__main__":
    sys.exit(main())
