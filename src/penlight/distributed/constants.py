"""The timeouts that process groups have by default."""

from penlight.distributed._types import default_pg_timeout

__all__ = ["default_pg_nccl_timeout", "default_pg_timeout"]

default_pg_nccl_timeout = None
