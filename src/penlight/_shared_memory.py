"""Anonymous shared memory. It has no name to leave behind, and the size of /dev/shm does not limit it."""

from __future__ import annotations

import os

from penlight import _C
from penlight._tensor import Tensor


class Segment:
    """A descriptor for shared bytes, open for as long as this object lives."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.descriptor = os.memfd_create("penlight")
        os.ftruncate(self.descriptor, nbytes)

    def __del__(self) -> None:
        if hasattr(self, "descriptor"):
            os.close(self.descriptor)

    def map(self) -> Tensor:
        """The bytes, as a tensor that does not depend on the descriptor."""
        return _C.map_file(self.descriptor, self.nbytes, True)
