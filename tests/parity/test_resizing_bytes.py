"""`interpolate` of uint8 gives PyTorch's bytes."""

import platform

import pytest

MODES = ("'bilinear'", "'bicubic'", "'bicubic', align_corners=True")
SMOOTH = ("'bilinear', antialias=True", "'bicubic', antialias=True", "'lanczos', antialias=True")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="PyTorch's rounding depends on the processor")
def test_bytes(pytorch):
    pytorch.check(
        f"x = torch.randint(256, {shape}).byte().contiguous(memory_format=torch.{format}); "
        f"F.interpolate(x, {size}, mode={mode})"
        for shape in ((2, 3, 37, 153), (1, 1, 2, 9))
        for format in ("contiguous_format", "channels_last")
        for size in ("(11, 20)", "(80, 153)", "(37, 200)", "scale_factor=1.001")
        for mode in (*MODES, *SMOOTH)
    )
