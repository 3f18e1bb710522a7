"""How jobs start and end. They run side by side, since most of their time is spent waiting."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.distributed.jobs import ROOT

PROGRAM = """
import os, signal, subprocess, sys, threading, time
import torch, torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

def work(rank, mode, url=None):
    if url == "store":
        store = dist.TCPStore("localhost", int(os.environ["MASTER_PORT"]), 2, rank == 0)
        dist.init_process_group("gloo", store=dist.PrefixStore("job", store), rank=rank, world_size=2)
    else:
        dist.init_process_group("gloo", url, rank=rank, world_size=2)
    dist.all_reduce(total := torch.tensor(rank + 1))
    names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE OMP_NUM_THREADS MASTER_ADDR".split()
    files = [line for line in open("/proc/self/maps") if "/dev/shm" in line and "(deleted)" not in line]
    os.write(1, f"sum {total} {' '.join(os.environ.get(name, '-') for name in names)} {files}\\n".encode())
    if mode == "succeed":
        return
    child = subprocess.Popen(["sleep", "100"]) if mode in ("raise", "wait") else None
    dist.barrier()
    if rank == 1:
        open("ready", "w").close()
        if mode == "thread":
            threading.Thread(target=time.sleep, args=(100,)).start()
        if mode in ("raise", "thread"):
            raise ValueError("the error of rank one")
        if mode == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if mode == "wait":
            time.sleep(100)
        sys.exit(3 if mode == "exit" else 0)
    dist.barrier()

if __name__ == "__main__":
    how, mode, *url = sys.argv[1:]
    if how == "rank":
        if "PMI_RANK" not in os.environ:
            assert dist.is_torchelastic_launched() and os.environ["ROLE_RANK"] == os.environ["RANK"]
        record(work)(int(os.environ["RANK"]), mode)
    elif how == "spawn":
        torch.multiprocessing.spawn(work, (mode, *url), 2)
    else:
        fork = torch.multiprocessing.get_context("fork")
        ranks = [fork.Process(target=work, args=(rank, mode, *url)) for rank in (0, 1)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
"""
RUN = [sys.executable, "-m", "penlight", "run"]
NPROC = [*RUN, "--nproc", "2", "program.py", "rank"]
MPIEXEC = [shutil.which("mpiexec", path=Path(sys.executable).parent), "-n", "2", *RUN, "program.py", "rank"]
JOBS = {
    "succeed": [*NPROC, "succeed"],
    "raise": [*NPROC, "raise"],
    "thread": [*NPROC, "thread"],
    "die": [*NPROC, "die"],
    "exit": [*NPROC, "exit"],
    "SIGINT": [*NPROC, "wait"],
    "SIGKILL": [*NPROC, "wait"],
    "mpiexec succeed": [*MPIEXEC, "succeed"],
    "mpiexec raise": [*MPIEXEC, "raise"],
    "mpiexec return": [*MPIEXEC, "return"],
    "spawn": [*RUN, "program.py", "spawn", "succeed"],
    "store": [*RUN, "program.py", "fork", "succeed", "store"],
    "fork die": [*RUN, "program.py", "fork", "die", "file://rendezvous"],
    "example": [*RUN, "--nproc=2", str(ROOT / "examples/train_distributed.py"), "--epochs", "2"],
}


def processes_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def run(name, folder):
    (folder / "program.py").write_text(PROGRAM)
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        env = os.environ | {"MASTER_ADDR": "localhost", "MASTER_PORT": str(reserved.getsockname()[1])}
        env.pop("OMP_NUM_THREADS", None)
        job = psutil.Popen(
            JOBS[name],
            cwd=folder,
            env=env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        listening = []
        try:
            if name.startswith("SIG"):
                while not (folder / "ready").exists() and job.poll() is None:
                    time.sleep(0.05)
                sockets = [each for process in processes_in(folder) for each in process.net_connections()]
                listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
                job.send_signal(signal.Signals[name])
            out, err = job.communicate(timeout=80)
            left = psutil.wait_procs(processes_in(folder), timeout=3)[1]
            left = [each for each in left if each in processes_in(folder)]  # a zombie has no directory
        finally:
            for process in processes_in(folder):
                process.kill()
    return SimpleNamespace(
        status=job.returncode, out=out, err=err, left=left, listening=listening, folder=folder
    )


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children ignore it
    with ThreadPoolExecutor(3) as pool:
        futures = {name: pool.submit(run, name, tmp_path_factory.mktemp("job").resolve()) for name in JOBS}
        yield lambda name: futures[name].result()
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("name", "address"), [("succeed", "127.0.0.1"), ("mpiexec succeed", "localhost")])
@pytest.mark.linux
def test_ranks_get_torchruns_variables_and_keep_no_named_memory(ended, name, address):
    job = ended(name)
    assert (job.status, job.err) == (0, "")
    lines = sorted(line.split() for line in job.out.splitlines())
    assert [line[:6] + line[7:] for line in lines] == [
        ["sum", "3", rank, rank, "2", "2", address, "[]"] for rank in "01"
    ]
    if name == "succeed":
        assert 1 <= int(lines[0][6]) <= max(os.cpu_count() // 2, 1)


@pytest.mark.parametrize(
    ("name", "status", "messages"),
    [
        ("raise", 1, ["ValueError: the error of rank one", "rank 1 ended with exit code 1"]),
        ("thread", 1, ["ValueError: the error of rank one", "rank 1 ended with exit code 1"]),
        ("die", 137, ["rank 1 was killed by SIGKILL"]),
        ("exit", 3, ["rank 1 ended with exit code 3"]),
        ("SIGINT", 130, ["KeyboardInterrupt", "got SIGINT"]),
        ("SIGKILL", -9, []),
        ("mpiexec raise", None, ["ValueError: the error of rank one"]),
        ("mpiexec return", None, ["barrier cannot finish, because rank 1 has ended"]),
    ],
)
def test_a_failure_ends_the_whole_job(ended, name, status, messages):
    job = ended(name)
    assert job.status == status or (status is None and job.status)
    assert all(message in job.err for message in messages), job.err
    assert job.left == job.listening == []


@pytest.mark.parametrize("name", ["spawn", "store"])
def test_ranks_that_a_program_starts_meet_by_themselves(ended, name):
    job = ended(name)
    assert (job.status, job.err, job.out.count("sum 3"), job.left) == (0, "", 2, [])


def test_a_death_is_noticed_without_a_launcher(ended):
    job = ended("fork die")
    assert job.out.count("sum 3") == 2
    assert "barrier cannot finish, because rank 1 has ended" in job.err
    assert job.left == [] and not (job.folder / "rendezvous").exists()


def test_the_example_learns(ended):
    job = ended("example")
    assert job.status == 0, job.err
    assert float(job.out.split()[-1].rstrip("%")) > 80


@pytest.mark.parametrize("count", ["0", "two", "-1"])
def test_a_bad_count(count, monkeypatch, capsys):
    from penlight._cli import main

    monkeypatch.setattr(sys, "argv", ["penlight", "run", "--nproc", count, "program.py"])
    assert main() == 2
    assert "--nproc needs a number" in capsys.readouterr().err


def test_ranks_that_never_come(tmp_path):
    code = f"""if True:
        import datetime, penlight.distributed as dist
        for rank in (1, 0):
            try:
                dist.init_process_group(None, "file://{tmp_path}/f", datetime.timedelta(seconds=0.3), 2, rank)
            except dist.DistError as error:
                print(error)
    """
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.splitlines()
    assert lines[0].startswith("timed out looking for rank 0")
    assert lines[1].startswith("timed out waiting for all 2 ranks")
