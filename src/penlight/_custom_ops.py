"""The older home of `library.get_ctx`."""

from penlight._aten.fakes import get_ctx as get_ctx
