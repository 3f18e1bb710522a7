"""DataLoader workers, on every system."""

import os

import pytest

import penlight as torch
from penlight.utils.data import DataLoader, TensorDataset, get_worker_info
from tests.data.helpers import Items, all_end
from tests.platforms.programs import program

pytestmark = pytest.mark.filterwarnings("ignore:.*compete for")
LARGE = 20_000  # elements: enough to go by shared memory


def loader_of(dataset, batch_size=1, **options):
    return DataLoader(
        dataset, batch_size, **{"num_workers": 2, "multiprocessing_context": "spawn", **options}
    )


def filled(index):
    return torch.full((LARGE,), index)


def mixed(index):
    shared = torch.full((3,), index).share_memory_()
    return {
        "small": torch.tensor(index),
        "large": filled(index),
        "text": "é" * 9_000 * index,
        "shared": shared,
    }


def failing(index):
    if index == 2:
        raise KeyError("no such sample")
    return filled(index)


def dying(index):
    if index == 3:
        os._exit(7)
    return filled(index)


def drawing(index):
    return get_worker_info().id, torch.rand(())


def test_workers_give_the_batches_that_one_process_gives():
    dataset, passes = TensorDataset(torch.randn(21, 3, 32, 32), torch.arange(21)), []
    for loader in (DataLoader(dataset, 4, True), loader_of(dataset, 4, shuffle=True)):
        torch.manual_seed(0)
        passes.append([each for batch in loader for each in batch])
    assert len(passes[1]) == 12 and all(map(torch.equal, *passes))


def test_batches_of_every_kind_outlive_the_workers():
    items = list(loader_of(Items(30, mixed), None))
    assert len(items) == 30
    for index, item in enumerate(items):
        assert item["small"] == index and torch.equal(item["large"], filled(index))
        assert item["text"] == "é" * 9_000 * index
        assert item["shared"].is_shared() and item["shared"].tolist() == [index] * 3


def test_keys_that_fill_the_socket_do_not_stop_the_loader():
    batches = loader_of(range(600_000), 100_000, prefetch_factor=3, collate_fn=list, num_workers=1)
    assert [key for batch in batches for key in batch] == list(range(600_000))


def test_persistent_workers_begin_again_after_an_abandoned_pass():
    loader = loader_of(Items(12, filled), persistent_workers=True)
    next(iter(loader))
    for _ in range(2):
        assert [batch.unique().item() for batch in loader] == list(range(12))


def test_each_worker_has_its_own_seed():
    ids, draws = zip(*loader_of(Items(2, drawing), None))
    assert ids == (0, 1) and draws[0] != draws[1]


def test_an_error_comes_in_its_turn():
    batches = iter(loader_of(Items(5, failing)))
    assert [next(batches).unique().item() for _ in range(2)] == [0, 1]
    with pytest.raises(KeyError, match="no such sample"):
        next(batches)
    assert [batch.unique().item() for batch in batches] == [3, 4]


def test_a_workers_death_is_reported():
    with pytest.raises(RuntimeError, match=r"worker 1 .* exit code 7"):
        list(loader_of(Items(8, dying)))


def test_an_abandoned_pass_ends_its_workers():
    batches = iter(loader_of(Items(100, filled)))
    next(batches)
    pids = [process.pid for process in batches._workers]
    del batches
    assert all_end(pids)


def test_busy_workers_end_with_a_killed_program(tmp_path):
    source = """
        def slow(keys):
            time.sleep(600 * (keys[0] > 1))
            return os.getpid()

        if __name__ == "__main__":
            options = {"num_workers": 2, "collate_fn": slow, "multiprocessing_context": "spawn"}
            batches = iter(torch.utils.data.DataLoader(range(9), **options))
            print(next(batches), next(batches), flush=True)
            next(batches)
    """
    with program(tmp_path, source) as process:
        pids = list(map(int, process.stdout.readline().split()))
    assert len(pids) == 2 and all_end(pids)
