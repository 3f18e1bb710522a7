"""How this penlight was built, and how many threads it uses."""

import os

import penlight


def show() -> str:
    """The version and the kernels. Libraries search the last line for what they cannot count on."""
    absent = ", ".join(f"USE_{name}=OFF" for name in ("MKL", "MKLDNN", "NCCL", "NNPACK", "OPENMP", "ROCM"))
    return (
        f"penlight {penlight.version.penlight}, which stands in for PyTorch {penlight.__version__}:\n"
        f"  - Instruction set: {penlight.backends.cpu.get_cpu_capability()}\n"
        f"  - Build settings: {absent}\n"
    )


def parallel_info() -> str:
    """The size of the thread pool, and what chose it."""
    facts = {"threads": penlight.get_num_threads(), "logical processors": os.cpu_count()}
    settings = {name: os.environ.get(name, "not set") for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS")}
    return "".join(f"{name}: {value}\n" for name, value in {**facts, **settings}.items())
