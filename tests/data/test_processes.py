"""Tensors in queues, pipes and pools, and functions run in several processes."""

import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from multiprocessing.reduction import ForkingPickler

import psutil
import pytest

import penlight as torch
import penlight.multiprocessing as mp
from penlight import nn
from tests.data.helpers import (
    START_METHODS,
    all_end,
    allow_descriptors,
    group_members,
    output_of,
    program,
    shared_mappings,
    takes_every_descriptor,
)

FORK = mp.get_context("fork")

EVERY_KIND = """
    import sys
    import penlight as torch
    assert __name__ != "__main__" or "multiprocessing" not in sys.modules

    class Tagged(torch.Tensor):
        pass

    def kinds():
        base, tagged = torch.arange(24.0).view(2, 3, 4), torch.ones(2).as_subclass(Tagged)
        tagged.note = "kept"
        return [
            base, base.permute(2, 0, 1)[1::2], base[1, 2, 3], base[0, 0].expand(5, 4), base.view(torch.int16),
            torch.empty(0, 3), torch.ones(3, dtype=torch.bfloat16), torch.tensor([1 + 2j]).conj(), tagged,
            torch.nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True), torch.arange(100_000),
            torch.empty(2, 3, device="meta").t(), torch.nn.Buffer(torch.ones(1), persistent=False),
        ]

    def describe(tensors):
        return [
            (type(t).__name__, t.dtype, t.shape, t.stride(), t.requires_grad, vars(t),
             t.is_meta or t.tolist(), t.untyped_storage() is tensors[0].untyped_storage())
            for t in tensors
        ]

    def fill(storage):
        storage.fill_(7)
        return storage

    def echo(pipe):
        pipe.send(pipe.recv())

    if __name__ == "__main__":
        import concurrent.futures, multiprocessing
        context, expected = multiprocessing.get_context(sys.argv[1]), describe(kinds())
        with context.Pool(1) as pool:
            assert describe(pool.apply(kinds)) == pool.apply(describe, (kinds(),)) == expected
            typed, untyped = torch.zeros(2).storage(), torch.UntypedStorage(3)
            assert pool.apply(fill, (untyped,)) is untyped and untyped.tolist() == [7] * 3
            assert pool.apply(fill, (typed,)).dtype is torch.float32 and typed.tolist() == [7] * 2
        with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
            assert describe(executor.submit(kinds).result()) == expected
        ours, theirs = context.Pipe()
        process, sent = context.Process(target=echo, args=(theirs,)), kinds()
        process.start()
        ours.send(sent)
        process.join()
        back = ours.recv()
        assert describe(back) == expected and back[0].untyped_storage() is sent[0].untyped_storage()
        print("same")
"""


@pytest.mark.parametrize("method", START_METHODS)
def test_every_kind_of_tensor_passes_through_the_standard_library(tmp_path, method):
    assert output_of(tmp_path, EVERY_KIND, method) == "same"


def test_a_grandchild_may_be_the_only_one_that_imported_penlight_and_be_killed(tmp_path):
    source = """
        import multiprocessing, os

        def send(pipe):
            import penlight
            pipe.send(penlight.arange(100_000))
            os.kill(os.getpid(), 9)

        def run(target, *args):
            process = multiprocessing.get_context("fork").Process(target=target, args=args)
            process.start()
            process.join()

        reader, writer = multiprocessing.Pipe(duplex=False)
        run(run, send, writer)
        __import__("time").sleep(0.25)
        print(reader.recv()[-1].item())
    """
    assert output_of(tmp_path, source) == "99999"


def test_nothing_outlives_a_killed_program_with_tensors_on_their_way(tmp_path):
    source = """
        import multiprocessing, time, penlight
        reader, writer = multiprocessing.Pipe()
        writer.send(penlight.ones(100_000))
        print("sent")
        time.sleep(60)
    """
    with program(tmp_path, source) as process:
        assert process.stdout.readline() == "sent\n"
        members = group_members(process.pid)
        assert len(members) == 2
        process.kill()
        assert all_end(members)


def sent(value):
    return ForkingPickler.loads(ForkingPickler.dumps(value))


def test_a_storage_received_twice_is_one_storage_and_is_freed_with_its_last_tensor():
    def send(pipe):
        table = torch.zeros(2, 100_000)
        pipe.send(table[0])
        pipe.send(table[1])

    reader, writer = FORK.Pipe(duplex=False)
    sender = FORK.Process(target=send, args=(writer,))
    sender.start()
    sender.join()
    before = shared_mappings(), psutil.Process().num_fds()
    first, second = reader.recv(), reader.recv()
    assert first.untyped_storage() is second.untyped_storage() and first.is_shared()
    assert shared_mappings() == before[0] + 1
    del first, second
    assert (shared_mappings(), psutil.Process().num_fds()) == before


def test_plain_pickles_and_checkpoints_of_shared_tensors_hold_the_values():
    tensor, file = torch.ones(3).share_memory_(), io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    copies = [pickle.loads(pickle.dumps(tensor)), torch.load(file)]
    tensor.zero_()
    assert [(copy.tolist(), copy.is_shared()) for copy in copies] == [([1, 1, 1], False)] * 2


def test_what_cannot_be_sent_or_received_raises():
    with pytest.raises(RuntimeError, match="detach"):
        sent(torch.ones(1, requires_grad=True) * 2)
    shrunk = torch.ones(4)
    shrunk.untyped_storage().resize_(4)
    with pytest.raises(RuntimeError, match="storage"):
        sent(shrunk)
    assert not shrunk.is_shared()
    message = ForkingPickler.dumps(torch.ones(100_000))
    ForkingPickler.loads(message)
    with pytest.raises(RuntimeError, match="received already"):
        ForkingPickler.loads(message)


def test_a_shared_file_stays_the_home_of_a_storage_that_is_sent(tmp_path):
    storage = torch.UntypedStorage.from_file(tmp_path / "bytes", True, 2)
    with FORK.Pool(1) as pool:
        pool.apply(torch.UntypedStorage.fill_, (storage, 65))
    assert storage.is_shared() and (tmp_path / "bytes").read_bytes() == b"AA"


def test_a_fork_and_its_parent_never_get_the_same_room():
    torch.zeros(4).share_memory_()
    ours = [torch.zeros(4)]
    gate = FORK.Event()
    child = FORK.Process(target=lambda: gate.wait(10) and torch.ones(4).share_memory_())
    child.start()
    ours[0].share_memory_()
    gate.set()
    child.join()
    assert child.exitcode == 0 and ours[0].tolist() == [0] * 4


@pytest.mark.parametrize("size", [100, 1_000_000])
def test_no_write_is_lost_while_a_queues_thread_shares_the_tensor(size):
    for _ in range(10):
        tensor, writes = torch.zeros(size), 0
        sharer = threading.Thread(target=tensor.share_memory_)
        sharer.start()
        while sharer.is_alive():
            tensor.add_(1)
            writes += 1
            time.sleep(0)
        assert tensor.is_shared() and bool((tensor == writes).all())


def test_many_more_tensors_than_descriptors_can_be_shared_sent_and_kept(tmp_path):
    source = """
        import multiprocessing, resource
        import penlight as torch
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        context = multiprocessing.get_context("fork")
        reader, writer = context.Pipe(duplex=False)

        def send():
            for value in range(120):
                writer.send(torch.full((10_000,), value))

        sender = context.Process(target=send)
        sender.start()
        sender.join()
        kept = [reader.recv() for _ in range(120)]
        assert [tensor[-1].item() for tensor in kept] == list(range(120))
        writer.send(kept[-1])
        reader.recv().add_(1)
        assert kept[-1][0] == 120
        del kept
        shared = [torch.full((size,), 3).share_memory_() for size in (1, 10_000) * 200]
        print(sum(tensor[-1].item() for tensor in shared))
    """
    assert output_of(tmp_path, source) == "1200"


@takes_every_descriptor
def test_running_out_of_descriptors_leaves_the_tensor_as_it_was(in_child):
    def body():
        tensor, files = torch.ones(100_000), []
        allow_descriptors(1)
        with pytest.raises(OSError):
            while True:
                files.append(os.dup(0))
        with pytest.raises(OSError):
            tensor.share_memory_()
        assert not tensor.is_shared() and tensor.sum().item() == 100_000

    in_child(body)


HOGWILD = """
    import sys
    import penlight as torch
    import penlight.multiprocessing as mp

    def train(rank, model, finished):
        torch.manual_seed(rank)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        for _ in range(100):
            inputs = torch.randn(16, 2)
            optimizer.zero_grad()
            (model(inputs)[:, 0] - 2 * inputs[:, 0] + inputs[:, 1] - 3).square().mean().backward()
            optimizer.step()
        finished[rank] = True

    if __name__ == "__main__":
        model = torch.nn.Linear(2, 1).share_memory()
        finished = torch.zeros(2, dtype=torch.bool).share_memory_()
        mp.start_processes(train, (model, finished), nprocs=2, start_method=sys.argv[1])
        print(finished.tolist(), [round(value) for p in model.parameters() for value in p.view(-1).tolist()])
"""


@pytest.mark.parametrize("method", START_METHODS)
def test_hogwild_trains_the_parents_model(tmp_path, method):
    assert output_of(tmp_path, HOGWILD, method) == "[True, True] [2, -1, 3]"


def test_a_whole_module_is_shared_with_its_ties():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    twin = sent(model)
    twin[0].weight.data.fill_(5)
    assert twin[1].weight is twin[0].weight and model[1].weight.tolist() == [[5, 5]] * 2


def rank_one_does(rank, action):
    action() if rank == 1 else time.sleep(60)


@pytest.mark.parametrize(
    ("action", "kind", "text", "details"),
    [
        (lambda: 1 / 0, mp.ProcessRaisedException, "ZeroDivisionError", {}),
        (lambda: {}["x" * 200_000], mp.ProcessRaisedException, "xxx", {}),
        (lambda: sys.exit(3), mp.ProcessExitedException, "code 3", {"exit_code": 3, "signal_name": None}),
        (lambda: signal.raise_signal(9), mp.ProcessExitedException, "SIGKILL", {"exit_code": -9}),
    ],
)
def test_one_failure_stops_all_the_processes(action, kind, text, details):
    context = mp.start_processes(rank_one_does, (action,), 3, join=False, start_method="fork")
    with pytest.raises(kind, match=text) as caught:
        while not context.join():
            pass
    error = pickle.loads(pickle.dumps(caught.value))
    assert vars(error).items() >= {"error_index": 1, "error_pid": context.pids()[1], **details}.items()
    assert not any(process.is_alive() for process in context.processes)


def test_the_first_exception_is_raised_although_a_thread_keeps_its_process_alive():
    ending = FORK.Event()

    def linger():
        threading.main_thread().join()
        ending.set()
        time.sleep(60)

    def run(rank):
        threading.Thread(target=linger).start() if rank == 1 else ending.wait(30)
        raise KeyError(f"from rank {rank}")

    with pytest.raises(mp.ProcessRaisedException, match="from rank 1"):
        mp.start_processes(run, nprocs=2, start_method="fork")


def test_join_can_time_out_and_gives_a_grace_period():
    gate, cleaned = FORK.Event(), torch.zeros(()).share_memory_()

    def run(rank):
        gate.wait(10)
        if rank == 0:
            sys.exit(1)
        time.sleep(0.1)
        cleaned.fill_(1)

    context = mp.start_processes(run, nprocs=2, join=False, start_method="fork")
    assert context.join(timeout=0.01) is False
    gate.set()
    with pytest.raises(mp.ProcessExitedException):
        while not context.join(grace_period=10):
            pass
    assert cleaned.item() == 1


def test_spawned_processes_end_with_a_killed_parent(tmp_path):
    source = """
        import os, time
        import penlight.multiprocessing as mp

        def wait(rank):
            os.write(1, b"%d\\n" % os.getpid())
            time.sleep(60)

        if __name__ == "__main__":
            mp.spawn(wait, nprocs=2)
    """
    with program(tmp_path, source) as process:
        pids = [int(process.stdout.readline()) for _ in range(2)]
        process.kill()
        assert all_end(pids)


def test_the_standard_names_and_the_strategies():
    assert all(getattr(mp, name) == getattr(multiprocessing, name) for name in multiprocessing.__all__)
    for strategy in sorted(mp.get_all_sharing_strategies(), reverse=True):
        mp.set_sharing_strategy(strategy)
        assert mp.get_sharing_strategy() == strategy
    with pytest.raises(AssertionError, match="file_system"):
        mp.set_sharing_strategy("post")
    assert mp.get_sharing_strategy() == "file_descriptor"
