"""Event files for TensorBoard, written through the tensorboard package."""

try:
    import tensorboard  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "SummaryWriter needs the tensorboard package: pip install 'penlight[tensorboard]'", name=error.name
    ) from error

from penlight.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
