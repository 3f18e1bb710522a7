"""float8 and complex32 against PyTorch: the bits of casts, and files in both directions."""

import subprocess

import penlight

NAMES = "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu complex32"
SCRIPT = """
import sys, torch
values, ours = torch.load("ours.pt")
theirs = {}
for name in sys.argv[1:]:
    kind = getattr(torch, name)
    cast = (values.nan_to_num() if kind.is_complex else values).to(kind)
    assert ours[name].dtype is kind and ours[name].view(torch.uint8).equal(cast.view(torch.uint8)), name
    codes = torch.arange(256).byte().view(kind)
    theirs[name] = torch.nn.Parameter(codes), codes.to(torch.cfloat if kind.is_complex else torch.float)
torch.save(theirs, "theirs.pt")
"""


def test_casts_have_pytorchs_bits_and_files_go_both_ways(peer, tmp_path):
    tops = penlight.arange(-(2**15), 2**15, dtype=penlight.int32)[:, None] << 16
    values = (tops + penlight.tensor([0, 1, 0x1000, 0xFFFF], dtype=penlight.int32)).view(penlight.float32)
    kinds = {name: getattr(penlight, name) for name in NAMES.split()}
    ours = {
        name: (values.nan_to_num() if kind.is_complex else values).to(kind) for name, kind in kinds.items()
    }
    penlight.save((values, ours), tmp_path / "ours.pt")
    subprocess.run([peer, "-c", SCRIPT, *kinds], cwd=tmp_path, check=True)
    theirs = penlight.load(tmp_path / "theirs.pt")
    assert theirs.keys() == kinds.keys()
    for name, (codes, wide) in theirs.items():
        assert codes.dtype is kinds[name] and isinstance(codes, penlight.nn.Parameter)
        assert codes.detach().to(wide.dtype).view(penlight.int32).equal(wide.view(penlight.int32)), name
