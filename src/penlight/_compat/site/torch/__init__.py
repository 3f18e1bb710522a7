"""This is not PyTorch. Importing it yields penlight itself."""

try:
    import penlight
except ModuleNotFoundError as error:
    if error.name != "penlight":
        raise
    raise ModuleNotFoundError(
        "this `torch` is only another name for penlight, which this Python lacks; "
        "install it by the path or git URL of its repository",
        name="penlight",
    ) from None

from penlight._compat.finder import alias_modules


def __getattr__(name: str) -> object:
    """A thread that imports `torch` while another is running this file is left holding this module."""
    return getattr(penlight, name)


alias_modules()
