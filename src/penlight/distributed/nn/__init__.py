"""Collectives that gradients flow through."""

from penlight.distributed.nn.functional import *  # noqa: F403
