"""The ops of the top-level namespace, under the name that hand-written recurrent layers import them by."""

from penlight._dispatch.registry import EXPORTS

globals().update(EXPORTS["torch"])
