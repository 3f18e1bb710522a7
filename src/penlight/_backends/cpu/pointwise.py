"""The elementwise loops of csrc/kernels/pointwise/."""

from penlight._ops import arithmetic, comparison
from penlight._ops.registry import tuned_pointwise

for _op in (
    *(arithmetic.add, arithmetic.sub, arithmetic.mul, arithmetic.true_divide, arithmetic.neg),
    *(
        comparison.eq,
        comparison.ne,
        comparison.lt,
        comparison.le,
        comparison.gt,
        comparison.ge,
        comparison._where,
    ),
):
    tuned_pointwise(_op)
