"""The ops of the top-level namespace, under the name that hand-written recurrent layers import them by."""

from penlight._ops.registry import EXPORTS

globals().update(EXPORTS["torch"])
