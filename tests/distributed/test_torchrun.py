"""torchrun's flags. Most of the ranks here are shells, which start quickly."""

import signal
import subprocess
import sys

import pytest

from penlight._cli.launcher import free_port
from penlight.distributed.run import main

SHELL = ["--no-python", "sh", "-c"]
SUM = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
os.write(1, f"{total} {sys.argv[1:]}\\n".encode())
"""


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(*arguments, module="run"):
        command = [sys.executable, "-m", f"penlight.distributed.{module}", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        jobs.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return jobs[-1]

    yield start
    for job in jobs:
        with job:
            job.kill()


@pytest.fixture
def port():
    with free_port() as port:
        yield port


def ended(job):
    out, err = job.communicate(timeout=120)
    return job.returncode, sorted(out.splitlines()), err


def test_two_machines_sum_over_mpi(start, port, tmp_path):
    (tmp_path / "sum.py").write_text(SUM)
    flags = ["--nnodes=2", "--master_port", port, "sum.py", "--nnodes"]
    jobs = [start("--node_rank", node, *flags, module=how) for node, how in enumerate(["run", "launch"])]
    assert ended(jobs[0]) == (0, ["3 ['--nnodes']"], "")
    assert ended(jobs[1]) == (0, ["3 ['--local-rank=0', '--nnodes']"], "")


def test_machines_are_numbered_as_they_come_and_restart_together(start, port):
    program = """
        [ $TORCHELASTIC_RESTART_COUNT = 1 ] || { [ $RANK = 2 ] && exit 3; sleep 100; }
        echo $RANK $WORLD_SIZE $GROUP_WORLD_SIZE $TORCHELASTIC_RUN_ID
    """
    flags = ["--nnodes=2:2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=j"]
    jobs = [start(*flags, "--max-restarts=1", f"--nproc-per-node={n}", *SHELL, program) for n in (1, 2)]
    statuses, lines, errors = zip(*map(ended, jobs))
    assert (statuses, sorted(lines[0] + lines[1])) == ((0, 0), [f"{rank} 3 2 j" for rank in range(3)])
    assert all("rank 2 ended with exit code 3, so the job starts again (1 of 1)" in each for each in errors)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_machine_that_is_killed_ends_the_job(start, port, victim):
    program = f"[ $RANK = {victim} ] && sleep 0.3 && kill -9 $PPID; sleep 100"
    flags = ["--nnodes=2", f"--master-port={port}", "--max-restarts=3", *SHELL, program]
    results = [ended(job) for job in [start(f"--node-rank={node}", *flags) for node in (0, 1)]]
    status, _, error = results[1 - victim]
    assert status == 1 and "has gone, so the job was stopped" in error


def test_logs(start, tmp_path):
    flags = ["--standalone", "--nproc_per_node=3", "--log-dir=logs", "-t", "0:1,2:1", "-r", "2"]
    job = start(*flags, "--local-ranks-filter=0,1", *SHELL, "echo out$RANK; echo err$RANK >&2")
    assert ended(job) == (0, ["[default0]:out0", "out1"], "")
    logs = {"/".join(file.parts[-3:]): file.read_text() for file in tmp_path.glob("logs/*/*/*/*")}
    expected = {f"attempt_0/{rank}/stderr.log": f"err{rank}\n" for rank in range(3)}
    assert logs == expected | {f"attempt_0/{rank}/stdout.log": f"out{rank}\n" for rank in (0, 2)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nnodes=1:4", "cannot grow"),
        ("--nproc-per-node=gpu", "no accelerator"),
        ("--nproc-per-node=0", "1 or more"),
        ("--nnodes=2 --node-rank=2", "from 0 to 1"),
        ("--rdzv-backend=etcd", "static or c10d"),
        ("--rdzv-endpoint=host:port", "HOST:PORT"),
        ("--tee=4", "from 0 to 3"),
        ("--numa-binding=node", "unrecognized"),
    ],
)
def test_bad_flags(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*flags.split(), "program.py"])
    assert message in capsys.readouterr().err


def test_a_function_is_launched_again_after_a_failure():
    code = """if True:
        import os
        from penlight.distributed.launcher import LaunchConfig, elastic_launch
        def work(factor):
            assert os.environ["TORCHELASTIC_RESTART_COUNT"] == "1"
            return int(os.environ["RANK"]) * factor
        print(elastic_launch(LaunchConfig(1, 1, 2, max_restarts=1, start_method="fork"), work)(5))
    """
    job = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert job.stdout == "{0: 0, 1: 5}\n" and "AssertionError" in job.stderr


def test_lightnings_probe_leaves_mpi_unstarted():
    code = """if True:
        import sys, torch
        __name__ = "lightning.fabric.plugins.environments.mpi"
        def detect():
            from mpi4py import MPI
        detect()
    """
    job = subprocess.run(
        [sys.executable, "-m", "penlight", "run", "-c", code], capture_output=True, text=True
    )
    assert "ImportError: no MPI launcher started this process" in job.stderr


def test_a_signal_to_handle_reaches_the_ranks(start):
    program = "trap 'echo warned; exit' USR1; echo ready; sleep 100 & wait"
    job = start("--signals-to-handle", "SIGTERM, SIGUSR1", *SHELL, program)
    assert job.stdout.readline() == "ready\n"
    job.send_signal(signal.SIGUSR1)
    assert ended(job)[:2] == (128 + signal.SIGUSR1, ["warned"])
    status, _, errors = ended(start("--signals-to-handle=SIGKILL", *SHELL, "true"))
    assert status == 2 and "'SIGKILL' is no signal that can be caught" in errors
