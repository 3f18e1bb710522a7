"""Flags are remembered and put back, and what penlight lacks says so."""

import pytest

import penlight as torch


def test_what_is_absent_says_so():
    assert "USE_MKL=OFF" in torch.__config__.show()
    assert f"threads: {torch.get_num_threads()}" in torch.__config__.parallel_info()
    assert not torch.distributed.rpc.is_available() and not hasattr(torch.distributed.rpc, "init_rpc")


def test_flags_come_back_after_a_block():
    mkldnn, cuda = torch.backends.mkldnn, torch.backends.cuda
    with pytest.raises(KeyError), mkldnn.flags(deterministic=None), cuda.sdp_kernel(enable_math=False):
        raise KeyError(inside := (mkldnn.enabled, cuda.math_sdp_enabled(), cuda.flash_sdp_enabled()))
    assert inside == (False, False, True)
    assert mkldnn.enabled and cuda.math_sdp_enabled()


def test_a_preferred_library():
    prefer = torch.backends.cuda.preferred_linalg_library
    before = prefer()
    assert prefer("magma").name == prefer().name == "Magma"
    assert prefer(before).name == "Default"
    with pytest.raises(RuntimeError, match="cusolver"):
        prefer("lapack")
