"""What a DataLoader is made of."""

from types import ModuleType

from penlight._names.discovery import submodule


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
