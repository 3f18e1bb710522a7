"""Memory comes back when the last reference goes, and stays level over a long run."""

import gc
import weakref

import psutil
import pytest

import penlight as torch
from penlight import nn

MEGABYTE = 1 << 20


def resident():
    return psutil.Process().memory_info().rss


def test_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        hidden = torch.randn(8, requires_grad=True).exp()
        loss = (hidden * hidden).sum()
        watcher = weakref.ref(hidden)
        del hidden, loss
        assert watcher() is None
    finally:
        gc.enable()


def test_very_long_graph_runs_backward_and_is_freed(in_child):
    def body():
        x = y = torch.zeros((), requires_grad=True)
        for _ in range(300_000):
            y = y + x
        y.backward()
        assert x.grad.item() == 300_001
        del y

    in_child(body, timeout=60)


def test_memory_is_level_when_every_batch_has_a_new_shape():
    """Caches of buffers and of packed weights are bounded."""
    lstm, conv = nn.LSTM(16, 32), nn.Conv1d(32, 32, 3)

    def train(lengths):
        for length in lengths:
            conv(lstm(torch.randn(length, 4, 16))[0].permute(1, 2, 0)).sum().backward()

    train(range(400, 380, -1))
    before = resident()
    train(range(380, 10, -1))
    assert resident() - before < 200 * MEGABYTE


def test_impossible_size_is_refused():
    for shape in [(1 << 62,), (1 << 40, 1 << 40), (-1,)]:
        with pytest.raises((RuntimeError, MemoryError)):
            torch.zeros(shape)


def test_weights_changed_behind_autograds_back_are_used():
    """No cache of prepared weights outlives a write through .data or NumPy."""
    for layer, x in [
        (nn.Conv2d(32, 32, 3, bias=False), torch.randn(1, 32, 16, 16)),
        (nn.Linear(256, 256, bias=False), torch.randn(8, 256)),
    ]:
        exported = layer.eval().weight.detach().numpy()
        with torch.no_grad():
            first = [layer(x) for _ in range(3)][-1]
            layer.weight.data.mul_(2)
            assert torch.allclose(layer(x), 2 * first, atol=1e-4)
            exported *= 2
            assert torch.allclose(layer(x), 4 * first, atol=1e-4)
