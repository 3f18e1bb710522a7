"""The base of context managers that also decorate, as `no_grad` does."""

from penlight._core.grad_mode import _DecoratorContextManager

__all__ = ["_DecoratorContextManager"]
