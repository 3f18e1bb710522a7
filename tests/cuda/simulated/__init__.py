"""A GPU made of the CPU, for machines that have none.

Its addresses fault if the host reads them. Kernels are compiled by NVRTC, to prove that they can be, and by
the host's compiler, to run. CuPy, cuBLAS and cuDNN are doubles that take only what the installed ones take.
"""

import sys

import cupy


def install():
    from tests.cuda.simulated import arrays, cublas, cudnn, runtime

    cupy.cuda.nvrtc.getVersion()  # loading it needs the real module
    sys.modules["cupy"], sys.modules["cupyx"] = arrays.cupy(cuda=runtime.CUDA), arrays.cupyx()
    from penlight._backends.cuda import libraries

    libraries.load = {"cublas": cublas.Cublas(), "cudnn": cudnn.Cudnn()}.__getitem__
