"""Matrix products in the floating-point types, int32 and int64."""

from penlight import _C
from penlight._dispatch.kernels import tuned
from penlight._ops.linalg import products
from penlight._ops.nn import low_bit

tuned(products.matmul)(_C.matmul)
tuned(products.mm)(_C.mm)
tuned(products.bmm)(_C.bmm)
tuned(products.addmm)(_C.addmm)
tuned(products.baddbmm)(_C.baddbmm)
tuned(products.linear)(_C.linear)
tuned(products._sum_outer_products)(_C.sum_outer_products)
tuned(products._sum_rows)(_C.sum_rows)
tuned(low_bit._low_bit_linear)(_C.low_bit_linear)
