"""torchvision's and torchaudio's ops take tensors on the GPU, and give what they give on the CPU."""

import pytest

import penlight as torch


def results(device):
    torch.ops.load_library("torchvision/_C.so")
    torch.ops.load_library("torchaudio/lib/libtorchaudio.so")
    vision, audio = torch.ops.torchvision, torch.ops.torchaudio
    torch.manual_seed(0)
    images = torch.rand(1, 2, 4, 4).to(device).requires_grad_()
    rois = torch.tensor([[0, 0.5, 0, 3, 2], [0, 0.5, 0, 3, 3]]).to(device)
    pooled = vision.roi_align(images, rois, 1.0, 2, 2, -1, True)
    signal, output = torch.rand(1, 1, 5).to(device), torch.zeros(1, 1, 6).to(device)
    audio._lfilter_core_loop(signal, torch.tensor([[0.5, 1]]).to(device), output)
    kept = vision.nms(rois[:, 1:], rois[:, 4], 0.5)
    return pooled, *torch.autograd.grad(pooled, images, pooled), kept, output


def test_results_stay_on_the_device():
    for ours, expected in zip(results("cuda"), results("cpu")):
        assert ours.is_cuda and torch.equal(ours.cpu(), expected)
    with pytest.raises(RuntimeError, match="one device"):
        torch.ops.torchvision.nms(torch.ones(1, 4).cuda(), torch.ones(1), 0.5)
