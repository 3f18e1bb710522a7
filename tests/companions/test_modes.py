"""A dispatch mode sees each op that runs a native loop, so a captured graph misses none."""

import pytest

import penlight as torch
from tests.aten.watchers import Log

CALLS = {
    "torchvision.nms": lambda: (torch.rand(3, 4), torch.rand(3), 0.5),
    "torchvision.box_iou_rotated": lambda: (torch.rand(3, 5), torch.rand(2, 5)),
    "torchvision.roi_align": lambda: (torch.rand(1, 2, 4, 4), torch.zeros(1, 5), 1.0, 2, 2, 2, False),
    "torchaudio._lfilter_core_loop": lambda: (torch.rand(1, 1, 5), torch.rand(1, 2), torch.zeros(1, 1, 6)),
    "torchaudio._overdrive_core_loop": lambda: (*torch.rand(2, 1, 5), *torch.zeros(2, 1), torch.zeros(1, 5)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_mode_sees_the_op(name):
    library, op = name.split(".")
    arguments = CALLS[name]()
    with Log() as log:
        getattr(getattr(torch.ops, library), op)(*arguments)
    assert log.seen == [f"{name}.default"]
