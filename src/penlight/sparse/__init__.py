"""Sparse tensors in the COO, CSR and CSC layouts. docs/sparse.md lists the ops that take them."""

from penlight._core import dtypes as _dtypes
from penlight._names import discovery as _discovery
from penlight.sparse import _copies, _lookups  # noqa: F401  (they register their ops)
from penlight.sparse._construction import check_sparse_tensor_invariants
from penlight.sparse._construction import typed_constructor as _typed
from penlight.sparse._products import addmm, mm, sampled_addmm
from penlight.sparse._reductions import log_softmax, softmax, sum

FloatTensor, DoubleTensor = _typed(_dtypes.float32), _typed(_dtypes.float64)
IntTensor, LongTensor = _typed(_dtypes.int32), _typed(_dtypes.int64)

__all__ = ["addmm", "check_sparse_tensor_invariants", "log_softmax", "mm", "sampled_addmm", "softmax", "sum"]

_discovery.explain_gaps(__name__)
