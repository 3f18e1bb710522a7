"""Freed blocks are kept while a loop reuses them, and no longer."""

import random

import pytest

import penlight as torch
from tests.resources.processes import needs_the_allocator, on_one_thread

pytestmark = needs_the_allocator

TRAINING = """
        model, x = stack_of_64_megabytes(), torch.ones(32, 1024)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        def step():
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
        for _ in range(3): step()
"""


def test_memory_of_deleted_tensors_is_free_for_numpy():
    size = on_one_thread("""
        import numpy
        torch.ones(999, 999).sum()
        allow(300)
        tensors = [torch.empty(50 << 20, dtype=torch.uint8) for _ in range(5)]
        del tensors
        print(numpy.empty(200 << 20, numpy.uint8).size)
    """)
    assert int(size) == 200 << 20


@pytest.mark.parametrize(
    "use",
    [
        "\n        model = stack_of_64_megabytes()",
        "\n        model = [torch.ones(50_000) for _ in range(400)]",
        "\n        model, later = [torch.ones(14_000) for _ in range(2000)], torch.ones(14_000)",
        TRAINING + "        del optimizer",
    ],
    ids=["unused", "small weights", "weights on the heap", "trained"],
)
def test_unloading_a_model_returns_its_memory(use):
    kept = on_one_thread(f"""
        torch.nn, torch.optim.SGD
        before = private_mb(){use}
        del model
        gc.collect()
        print(private_mb() - before)
    """)
    assert float(kept) < 24


def test_a_loop_takes_no_fresh_pages():
    """A turn that took them would fault 10,000 times."""
    faults = on_one_thread("""
        def step():
            blocks = [torch.ones(100_000) for _ in range(100)]
        for _ in range(2): step()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(10): step()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """)
    assert int(faults) < 100


def test_the_memory_of_a_loop_goes_back_once_it_has_ended():
    answers = on_one_thread("""
        before = private_mb()
        for _ in range(4): torch.ones(25_000_000)
        print(private_mb() - before > 90, falls_below(private_mb, before + 24))
    """)
    assert answers == "True True"


@pytest.mark.parametrize("elements", [17_000, 60_000])
def test_many_mid_sized_tensors_do_not_take_a_mapping_each(elements):
    """A replay buffer with scattered evictions stays far from the kernel's limit of 65,530 mappings."""
    mappings = on_one_thread(f"""
        frames = [torch.empty({elements}) for _ in range(16000)]
        del frames[::2]
        print(len(open("/proc/self/maps").readlines()))
    """)
    assert int(mappings) < 2000


def test_blocks_that_share_a_region_keep_their_values():
    rng, live = random.Random(0), {}
    for turn in range(1500):
        slot = rng.randrange(100)
        if slot in live:
            value, tensor = live.pop(slot)
            assert tensor.min() == tensor.max() == value
        live[slot] = turn, torch.full((rng.randint(16_000, rng.choice((40_000, 600_000))),), float(turn))
        if turn % 20 == 0:
            torch._C.empty_cache()
