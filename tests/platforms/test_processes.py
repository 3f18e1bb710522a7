"""Shared memory and child processes, on every system."""

import gc
import pickle
import sys
import time
from multiprocessing.reduction import ForkingPickler

import pytest

import penlight as torch
import penlight.multiprocessing as mp
from penlight._platform import shared_memory
from tests.data.helpers import all_end
from tests.platforms.programs import output_of, program

SPAWN = mp.get_context("spawn")


def add_rank(rank, tensors):
    for tensor in tensors:
        tensor.view(-1)[rank : rank + 1] += rank + 1


def send_and_end(queue):
    base = torch.arange(50_000.0)
    queue.put((base, base[10:20], torch.empty(0, 3)))


def fail_as_one(rank):
    if rank == 1:
        raise ValueError("only this one")


def test_children_write_to_shared_tensors():
    tensors = [torch.zeros(size).share_memory_() for size in (0, 2, 100_000)]
    mp.spawn(add_rank, (tensors,), nprocs=2)
    assert [tensor[:2].tolist() for tensor in tensors] == [[], [1, 2], [1, 2]]


def test_children_write_to_a_mapped_file(tmp_path):
    tensor = torch.from_file(str(tmp_path / "größe 大.bin"), shared=True, size=3, dtype=torch.uint8)
    empty = torch.from_file(str(tmp_path / "empty.bin"), shared=True, size=0)
    mp.spawn(add_rank, ([tensor, empty],), nprocs=2)
    assert tensor.tolist() == [1, 2, 0] and (tmp_path / "größe 大.bin").read_bytes() == b"\1\2\0"


def test_tensors_arrive_with_their_aliasing_after_the_sender_has_ended():
    queue = SPAWN.SimpleQueue()
    sender = SPAWN.Process(target=send_and_end, args=(queue,))
    sender.start()
    sender.join()
    base, view, empty = queue.get()
    view.zero_()
    assert base[9:21].tolist() == [9, *[0] * 10, 20] and empty.shape == (0, 3)


def test_a_handle_serves_once():
    sent = bytes(ForkingPickler.dumps(torch.ones(2)))
    assert pickle.loads(sent).tolist() == [1, 1]
    kept = [torch.ones(50_000).share_memory_() for _ in range(4)]  # these take the handles' numbers
    with pytest.raises(RuntimeError, match="received already"):
        pickle.loads(sent)
    assert all(torch.equal(pickle.loads(ForkingPickler.dumps(each)), each) for each in kept)


class Remembered:
    """Keeps what sending a tensor makes of its memory, so that a test can try to receive that afterwards."""

    def __reduce__(self):
        self.claim = mp.reductions.reduce_segment(
            shared_memory.share(torch.ones(50_000).untyped_storage()).segment
        )
        return int, ()

    def receive(self):
        return self.claim[0](*self.claim[1])


def test_a_child_that_cannot_start_leaves_none_of_its_arguments_behind():
    with pytest.raises((AttributeError, pickle.PicklingError)):
        SPAWN.Process(target=print, args=(sent := Remembered(), lambda: None)).start()
    gc.collect()
    with pytest.raises(RuntimeError, match="is gone"):
        sent.receive()


def test_a_message_goes_with_its_queue_and_no_sooner():
    closed, kept = SPAWN.SimpleQueue(), SPAWN.SimpleQueue()
    closed.put(lost := Remembered())
    kept.put(waiting := Remembered())
    closed.close()
    for _ in range(12):  # the longest grace is 10 s, and on Windows it takes other messages to free one
        time.sleep(1)
        pickle.loads(ForkingPickler.dumps(torch.ones(1)))
    assert len(waiting.receive().memory) >= 200_000
    with pytest.raises(RuntimeError, match="is gone"):
        lost.receive()


def test_a_childs_error_is_raised():
    with pytest.raises(mp.ProcessRaisedException, match="only this one") as caught:
        mp.spawn(fail_as_one, nprocs=2)
    assert caught.value.error_index == 1


def test_children_end_with_a_killed_parent(tmp_path):
    source = """
        def wait(rank):
            print(os.getpid(), flush=True)
            time.sleep(600)

        if __name__ == "__main__":
            mp.spawn(wait)
    """
    with program(tmp_path, source) as process:
        child = int(process.stdout.readline())
    assert all_end([child])


@pytest.mark.posix
@pytest.mark.parametrize("disposition", ["default_int_handler", "SIG_IGN"])
def test_an_orphan_that_blocks_with_its_signal_noted_still_cleans_up(tmp_path, disposition):
    source = f"""
        import pathlib, signal

        def wait(rank):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.siginterrupt(number, False)  # the call goes on, as if it began after the signal
            try:
                print(os.getpid(), flush=True)
                os.read(os.pipe()[0], 1)
            finally:
                time.sleep(0.5)  # a second interrupt would cut this short
                pathlib.Path("saved").touch()

        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.{disposition})
            mp.spawn(wait)
    """
    with program(tmp_path, source) as process:
        child = int(process.stdout.readline())
        time.sleep(0.2)
    assert all_end([child]) and (tmp_path / "saved").exists()


def test_the_runner_passes_on_input_and_status(tmp_path):
    source = "import torch\nprint(torch.__spec__.name, input())\nsys.exit(3)"
    with program(tmp_path, source, "-m", "penlight", "run") as process:
        assert process.communicate("two words\n", timeout=60) == ("penlight two words\n", "")
    assert process.returncode == 3


def test_the_runner_finds_an_installed_command(tmp_path):
    source = "def test_it():\n    import torch\n    assert torch.__spec__.name == 'penlight'"
    assert "1 passed" in output_of(tmp_path, source, "-m", "penlight", "run", "pytest")


def test_the_program_ends_with_a_killed_runner(tmp_path):
    source = "print(os.getpid(), flush=True)\ntime.sleep(600)"
    with program(tmp_path, source, "-m", "penlight", "run") as process:
        pid = int(process.stdout.readline())
    assert all_end([pid])


def test_every_module_can_be_imported(tmp_path):
    source = """
        import importlib, pkgutil

        def load(package):
            for _, name, is_package in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
                try:
                    module = "._" not in name and importlib.import_module(name)
                except ImportError as error:
                    assert "penlight[" in str(error), error  # it names the extra that it needs
                else:
                    yield from load(module) if module and is_package else [name]

        print(len(list(load(torch))))
    """
    assert int(output_of(tmp_path, source)) > 100


def test_freed_memory_goes_back_and_is_used_again():
    kept = [torch.full((20_000,), float(index)) for index in range(0, 400)][::2]
    torch._C.empty_cache()
    fresh = [torch.full((20_000,), -1.0) for _ in range(200)]
    assert [each.unique().item() for each in kept + fresh] == [*range(0, 400, 2), *[-1] * 200]


def test_an_impossible_size_raises():
    with pytest.raises(RuntimeError, match="memory"):
        torch.empty(1 << 46, dtype=torch.uint8)


@pytest.mark.skipif(sys.platform != "win32", reason="the others have ranks")
def test_windows_says_that_it_has_no_ranks(tmp_path):
    assert not torch.distributed.is_available()
    with pytest.raises(RuntimeError, match="Windows"):
        torch.distributed.init_process_group("gloo")
    for launcher in (("penlight", "run", "--nproc", "2"), ("penlight.distributed.run",)):
        with program(tmp_path, "", "-m", *launcher) as process:
            assert "on Windows" in process.communicate(timeout=60)[1]
        assert process.returncode == 2
