"""Tensors cross process boundaries intact, and nothing is left behind."""

import contextlib
import os
import resource
import signal
import tempfile
import time

import numpy as np
import psutil
import pytest

import penlight as torch
import penlight.multiprocessing as mp
from penlight.utils.data import DataLoader, Dataset

FORK = mp.get_context("fork")


class Items(Dataset):
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def shared_files_left_after_killing(strategy):
    """Kill a process tree that holds shared memory; return its files that still exist."""

    def hold(pipe, scratch):
        os.environ["TMPDIR"] = scratch
        if strategy:
            mp.set_sharing_strategy(strategy)
        tensor = torch.ones(1024).share_memory_()
        pipe.send(tensor.is_shared())
        time.sleep(10)

    def named_files(process):
        return {m.path for m in process.memory_maps() if m.path.startswith("/dev/shm/")}

    with tempfile.TemporaryDirectory() as scratch:
        reader, writer = FORK.Pipe(duplex=False)
        holder = FORK.Process(target=hold, args=(writer, scratch))
        holder.start()
        process = psutil.Process(holder.pid)
        try:
            assert reader.poll(3) and reader.recv()
            paths = named_files(process) - named_files(psutil.Process())
        finally:
            for member in [*process.children(recursive=True), process]:
                member.kill()
            holder.join()
        time.sleep(0.3)
    left = [path for path in paths if os.path.exists(path)]
    for path in left:
        os.unlink(path)
    return left


def test_killed_process_leaves_no_shared_memory_files():
    """Shared memory goes away with the last process that used it, even after SIGKILL."""
    assert shared_files_left_after_killing(None) == []


@pytest.mark.beyond_torch
def test_killed_job_leaves_no_files_under_the_file_system_strategy():
    """Killing every process of a job frees its shared memory under any sharing strategy."""
    assert shared_files_left_after_killing("file_system") == []


@pytest.mark.beyond_torch
def test_keeping_more_batches_than_the_open_file_limit(in_child):
    """Batches kept from a worker do not each hold a file descriptor."""

    def body():
        limit = psutil.Process().num_fds() + 100
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        data = Items(limit + 100, lambda i: torch.tensor([i]))
        batches = list(DataLoader(data, num_workers=1, multiprocessing_context="fork"))
        assert [batch.item() for batch in batches] == list(range(len(data)))

    in_child(body)


@pytest.mark.beyond_torch
def test_tensor_can_be_received_after_its_sender_has_exited(in_child):
    """A tensor put on a queue stays readable when the sending process ends."""

    def body():
        queue = FORK.Queue()
        sender = FORK.Process(target=lambda: queue.put(torch.arange(5) * 3))
        sender.start()
        sender.join()
        assert queue.get(timeout=2).tolist() == [0, 3, 6, 9, 12]

    in_child(body)


@pytest.mark.beyond_torch
def test_batch_that_cannot_be_pickled_raises_instead_of_hanging(in_child):
    """A worker's failure to send a batch reaches the loop as an exception."""

    class Unsendable:
        def __reduce__(self):
            raise ValueError("cannot be sent")

    def body():
        data = Items(2, lambda i: Unsendable())
        loader = DataLoader(data, num_workers=1, collate_fn=list, multiprocessing_context="fork")
        with pytest.raises((RuntimeError, ValueError)):
            next(iter(loader))

    in_child(body, timeout=3)


def test_killed_worker_raises_instead_of_hanging(in_child):
    """The loop gets an error when a worker dies without a word."""

    def body():
        data = Items(4, lambda i: os.kill(os.getpid(), signal.SIGKILL))
        with pytest.raises(RuntimeError):
            list(DataLoader(data, num_workers=1, multiprocessing_context="fork"))

    in_child(body)


def test_views_sent_separately_still_share_one_storage(in_child):
    """Strided pieces of a tensor keep their offsets, and writes to them reach the sender."""

    def body():
        queue = FORK.Queue()

        def fill():
            for value in (1, 2, 3):
                queue.get(timeout=3).fill_(value)

        process = FORK.Process(target=fill, daemon=True)
        process.start()
        table = torch.zeros(2, 7).share_memory_()
        for piece in table[:, 1:].split(2, dim=1):
            queue.put(piece)
        process.join()
        assert table.tolist() == [[0, 1, 1, 2, 2, 3, 3]] * 2

    in_child(body)


@pytest.mark.beyond_torch
def test_numpy_view_stays_valid_when_its_tensor_becomes_shared(in_child):
    """An array taken with numpy() never points at freed memory."""

    def body():
        tensors = [torch.full((256,), 7.0) for _ in range(16)]
        views = [tensor.numpy() for tensor in tensors]
        for tensor in tensors:
            tensor.share_memory_()
        others = [torch.full((256,), -1.0) for _ in range(64)]
        assert np.unique(np.stack(views)).tolist() == [7.0]
        assert all(other.sum().item() == -256 for other in others)

    in_child(body)


@pytest.mark.beyond_torch
def test_growing_a_shared_tensor_never_crashes(in_child):
    """resize_() on shared memory keeps the old values or raises."""

    def body():
        tensor = torch.arange(4.0).share_memory_()
        with contextlib.suppress(RuntimeError):
            tensor.resize_(5000)
        assert tensor[:4].tolist() == [0, 1, 2, 3]
        assert tensor.untyped_storage().nbytes() >= tensor.numel() * 4

    in_child(body)


@pytest.mark.beyond_torch
def test_forked_process_can_compute_after_the_parent_used_threads(in_child):
    """A large operation in the parent does not make the same operation hang in a fork."""

    def body():
        torch.set_num_threads(2)
        tensor = torch.ones(200_000).share_memory_()
        assert tensor.sum().item() == 200_000
        process = FORK.Process(target=lambda: tensor.mul_(2), daemon=True)
        process.start()
        process.join()
        assert tensor.sum().item() == 400_000

    in_child(body, timeout=3)
