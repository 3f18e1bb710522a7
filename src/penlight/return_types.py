"""The named tuples that ops return, such as `return_types.max`."""

from penlight._core.return_types import __getattr__ as __getattr__
