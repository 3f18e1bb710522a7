"""cuBLAS, computed from the pointers, leading dimensions and strides that it is given."""

from tests.cuda.simulated import memory
from tests.cuda.simulated.library import Double, as_tf32, factor, store

_TYPES = {"16F": "float16", "16BF": "bfloat16", "32F": "float32", "64F": "float64"}


class Cublas(Double):
    name = "cublas"

    def Create_v2(self, handle):
        store(handle, 1)

    def SetMathMode(self, handle, mode):
        pass

    def GemmEx(self, *arguments):
        *start, compute, algorithm = arguments
        self.GemmStridedBatchedEx(*start[:10], 0, *start[10:13], 0, *start[13:], 0, 1, compute, algorithm)

    def GemmStridedBatchedEx(self, handle, form_a, form_b, m, n, k, alpha, *rest):
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        kind, precision = _TYPES[self.named("CUDA_R_", c[1])], self.named("COMPUTE_", compute)
        assert a[1] == b[1] == c[1] and (precision == "64F") == (kind == "float64")

        def matrices(operand, form, rows, columns):
            address, _, leading, step = operand
            if form != self.constants["OP_N"]:
                return matrices(operand, self.constants["OP_N"], columns, rows).mT
            assert leading >= rows
            values = memory.read(address, kind, (batch, rows, columns), (step, 1, leading))
            return as_tf32(values) if precision.endswith("TF32") and operand is not c else values

        result = factor(alpha, kind) * matrices(a, form_a, m, k) @ matrices(b, form_b, k, n)
        if factor(beta, kind):
            result += factor(beta, kind) * matrices(c, self.constants["OP_N"], m, n)
        memory.write(c[0], kind, result, (c[3], 1, c[2]))
