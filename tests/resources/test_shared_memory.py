"""Shared memory stays shared wherever it is sent, and goes once nobody can reach it."""

import pytest

from tests.resources.processes import PRELUDE, in_fresh_process

# The keeper is the only process besides this one that can hold the memory, so its descriptors are counted.
KEEPER = """
    import psutil
    import penlight.multiprocessing as mp
    context = mp.get_context("fork")

    def held():
        count = 0
        for process in psutil.process_iter(["cmdline"]):
            if any(word.endswith("keeper.py") for word in process.info["cmdline"] or ()):
                try:
                    folder = f"/proc/{process.pid}/fd"
                    links = [os.readlink(f"{folder}/{name}") for name in os.listdir(folder)]
                except FileNotFoundError:
                    return held()
                if f"/proc/{os.getpid()}/stat" in links:
                    count += sum("memfd:penlight" in link for link in links)
        return count
"""


def run(body):
    return in_fresh_process(body, PRELUDE + KEEPER)


@pytest.mark.parametrize("kind", ["Queue", "JoinableQueue", "SimpleQueue"])
def test_tensors_left_in_a_closed_queue_are_freed(kind):
    answers = run(f"""
        def produce(queue):
            for _ in range(4): queue.put(torch.ones(2_500_000))
            time.sleep(30)
        queue = context.{kind}()
        producer = context.Process(target=produce, args=(queue,))
        producer.start(); queue.get()
        print(falls_below(lambda: abs(held() - 3), 1))
        producer.terminate(); producer.join(); queue.close()
        del queue, producer
        print(falls_below(held, 1, seconds=5))
    """)
    assert answers.split() == ["True", "True"]


def test_a_message_waits_for_a_late_reader_who_then_sees_the_end():
    answers = run("""
        reader, writer = context.Pipe(duplex=False)
        sender = context.Process(target=writer.send, args=(torch.ones(50_000),))
        sender.start(); sender.join(); writer.close()
        time.sleep(0.5)
        print(reader.recv().sum().item())
        try: reader.recv()
        except EOFError: print(falls_below(held, 1))
    """)
    assert answers.split() == ["50000.0", "True"]


def test_a_tensor_passed_on_by_a_process_with_many_open_files_stays_shared():
    value = run("""
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        first, second, done = context.Queue(), context.Queue(), context.Event()
        def relay():
            files = [open("/dev/null") for _ in range(190)]
            second.put(first.get())
            done.wait(20)
        def write():
            second.get().add_(1)
            done.set()
        workers = [context.Process(target=f) for f in (relay, write)]
        for worker in workers: worker.start()
        shared = torch.zeros(1 << 16)
        first.put(shared)
        for worker in workers: worker.join()
        print(shared[0].item())
    """)
    assert value == "1.0"


def test_memory_that_the_keeper_holds_for_a_process_goes_with_the_tensor():
    answers = run("""
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        reader, writer = context.Pipe(duplex=False)
        sender = context.Process(target=writer.send, args=(torch.ones(50_000),))
        sender.start(); sender.join()
        files = [open("/dev/null") for _ in range(200)]
        tensor = reader.recv()
        time.sleep(0.3)
        print(held())
        del tensor
        print(falls_below(held, 1))
    """)
    assert answers.split() == ["1", "True"]


def test_a_file_mapped_by_a_process_with_many_open_files_stays_shared(tmp_path):
    first_byte = run(f"""
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        reader, writer = context.Pipe(duplex=False)
        receiver = context.Process(target=lambda: reader.recv().fill_(7))
        receiver.start()
        files = [open("/dev/null") for _ in range(200)]
        storage = torch.UntypedStorage.from_file({str(tmp_path / "mapped")!r}, True, 100)
        writer.send(storage); receiver.join()
        print(storage[0])
    """)
    assert first_byte == "7"
