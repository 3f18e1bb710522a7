"""When deferred work runs, and what others may do meanwhile."""

import os
import threading
import warnings

import numpy as np
import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import _C, nn
from tests.fusion.both_ways import assert_same_both_ways, fusion, is_pending
from tests.resources.processes import in_fresh_process

SIZE = 1 << 18


def test_a_chain_waits_until_it_is_read():
    x = torch.ones(SIZE)
    y = (x * 2 + 1).relu_()
    assert is_pending(y)
    assert y[5].item() == 3
    assert not is_pending(y)


def test_small_ops_and_those_that_are_profiled_do_not_wait():
    assert not is_pending(torch.ones(100) * 2)
    with torch.profiler.profile():
        assert not is_pending(torch.ones(SIZE) * 2)


def test_synchronize_ends_the_wait():
    y = torch.ones(SIZE) * 2
    torch.cpu.synchronize()
    assert not is_pending(y)


@pytest.mark.linux
def test_the_environment_switches_fusion_off():
    program = "print(torch._C.deferral_of(torch.ones(1 << 18) * 2)[0])"
    assert (in_fresh_process(program), in_fresh_process(program, PENLIGHT_FUSION="0")) == ("True", "False")


def test_memory_that_others_can_write_is_read_at_the_call():
    array = np.ones(SIZE, np.float32)
    images = np.ones((1, 3, 32, 32), np.float32)
    doubled, convolved = (
        torch.from_numpy(array) * 2,
        F.conv2d(torch.from_numpy(images), torch.ones(16, 3, 1, 1)),
    )
    array[:], images[:] = 0, 0
    assert doubled.unique().tolist() == [2]
    assert convolved.unique().tolist() == [3]


def test_an_optimizers_step_comes_after_the_layer_that_read_the_weight():
    layer, x = nn.Linear(128, 128, bias=False), torch.eye(128)
    before = layer.weight.detach().clone()
    layer.weight.grad = torch.ones(128, 128)
    y = F.linear(x, layer.weight)
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert torch.equal(y, before.t())


def test_errors_come_from_the_call():
    y = torch.ones(SIZE) * 2
    with pytest.raises(RuntimeError, match="broadcast"):
        y + torch.ones(3)
    with pytest.raises(RuntimeError, match="out of memory"):
        y * torch.ones(1, 1).expand(1 << 30, 1)
    assert y.unique().tolist() == [2]


def test_a_chain_may_be_longer_than_a_window():
    y = torch.zeros(SIZE)
    for _ in range(200):
        y = y + 1
    assert y.unique().tolist() == [200]


@pytest.mark.linux
def test_the_steps_of_a_chain_take_no_memory():
    answer = in_fresh_process("""
        x = torch.ones(1 << 24)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        y = ((x * 2 + 1).tanh() * 3 - 1).exp()
        y[0].item()
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024 / 64)
    """)
    assert float(answer) < 1.2


@pytest.mark.linux
def test_a_long_sum_does_not_hold_its_terms():
    answer = in_fresh_process("""
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        sum(torch.ones(1 << 23) for _ in range(20))[0].item()
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024 / 32)
    """)
    assert float(answer) < 5.2


@torch.no_grad()
def test_a_layer_that_a_worker_has_begun_reads_the_old_weights():
    def program():
        x, results = torch.randn(1, 32, 28, 28), []
        weights = [torch.randn(32, 32, 1, 1) / 6 for _ in range(40)]
        for at, weight in enumerate(weights):
            results.append(x := F.conv2d(x, weight).relu_())
            if at % 3 == 2:
                weights[at - 1].zero_()
            if at % 5 == 4:
                results[at - 1].neg_()
        return results

    assert_same_both_ways(program)


def test_threads_share_results_and_inputs():
    """Each hands a pending result to the others, and overwrites its input at once."""
    weight, results, faults = torch.randn(32, 32, 3, 3), [], []
    source = torch.randn(1, 32, 24, 24)
    with fusion(False):
        expected = F.gelu(F.conv2d(source, weight) + 1)

    def work():
        for _ in range(150):
            x = source.clone()
            results.append(F.gelu(F.conv2d(x, weight).add_(1)))
            other = results[-1]
            x.zero_()
            if not (torch.equal(other * 1, expected) and torch.equal(other, expected)):
                faults.append(other)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(results), len(faults)) == (600, 0)


@pytest.mark.posix
def test_a_forked_child_has_every_result():
    latest, stop = [torch.ones(SIZE).exp()], threading.Event()
    expected = latest[0].sum().item()

    def work():
        while not stop.is_set():
            latest[0] = torch.ones(SIZE).exp()
            _C.finish_deferred_work()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        for _ in range(20):
            with warnings.catch_warnings(action="ignore"):
                child = os.fork()
            if not child:
                os._exit(latest[0].sum().item() != expected)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()
