"""Which type autocast runs each op in, on each device. One that is not listed casts nothing."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from penlight._dispatch.registry import EXPORTS
from penlight._ops.nn.attention import _attend
from penlight._ops.nn.recurrent import _recurrent


class Policy(enum.Enum):
    LOWER = enum.auto()  # autocast's own type
    FLOAT32 = enum.auto()
    WIDEST = enum.auto()  # of all the operands
    STATE = enum.auto()  # the widest of the input and the hidden state, whatever the weights are
    REFUSED = enum.auto()
    PARTS = enum.auto()  # the ops that it is made of are cast one by one


_ON_CPU = {
    Policy.LOWER: """
        addbmm addmm affine_grid baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
        conv_transpose2d conv_transpose3d linear lstm matmul matrix_power mm prelu
        scaled_dot_product_attention tensordot inner
        linalg.matmul linalg.matrix_power linalg.multi_dot linalg.vecdot
    """,
    Policy.FLOAT32: """
        adaptive_avg_pool3d adaptive_max_pool3d adaptive_max_pool3d_with_indices avg_pool3d lp_pool3d
        max_pool3d fractional_max_pool2d fractional_max_pool3d fractional_max_pool2d_with_indices
        fractional_max_pool3d_with_indices
        max_unpool1d max_unpool2d max_unpool3d grid_sample grid_sampler
        binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss
        hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
        multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
        cdist nanquantile polar prod quantile stft trace view_as_complex
        cholesky cholesky_inverse cholesky_solve geqrf inverse lu lu_solve orgqr ormqr pinverse qr svd
        triangular_solve linalg.cholesky linalg.cholesky_ex linalg.cond linalg.eig linalg.eigh linalg.eigvals
        linalg.eigvalsh linalg.householder_product linalg.inv linalg.inv_ex linalg.lstsq linalg.matrix_rank
        linalg.qr linalg.solve linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve
        fft.fft fft.fft2 fft.fftn fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ihfft fft.irfft fft.irfft2
        fft.irfftn fft.rfft fft.rfft2 fft.rfftn
    """,
    Policy.WIDEST: "index_copy",  # cat and stack promote by themselves
    Policy.PARTS: """
        einsum linear_cross_entropy multi_head_attention_forward
        gru gru_cell lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell
    """,
}
_ON_CUDA = {
    Policy.LOWER: """
        addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
        conv_transpose2d conv_transpose3d einsum linear matmul mm mv prelu scaled_dot_product_attention
        gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell linalg.multi_dot linalg.vecdot
    """,
    Policy.FLOAT32: """
        acos asin cosh erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt sinh softplus tan
        cumprod cumsum logsumexp prod sum log_softmax softmax softmin
        cdist cosine_similarity dist norm normalize pdist renorm linalg.matrix_norm linalg.norm
        linalg.vector_norm group_norm layer_norm native_layer_norm interpolate
        binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy hinge_embedding_loss huber_loss
        kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
        poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
    """,
    Policy.WIDEST: """
        addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add tensordot vdot
    """,
    Policy.REFUSED: "binary_cross_entropy",
    Policy.PARTS: "linear_cross_entropy multi_head_attention_forward gru lstm rnn_relu rnn_tanh",
}
_POLICIES = {
    kind: {name: policy for policy, names in table.items() for name in names.split()}
    for kind, table in (("cpu", _ON_CPU), ("cuda", _ON_CUDA))
}


@cache
def _listed(kind: str, definition: Callable[..., Any]) -> Policy | None:
    for namespace, ops in EXPORTS.items():
        prefix = f"{namespace}." if namespace in ("linalg", "fft", "special") else ""
        for name, op in ops.items():
            if op.definition is definition and prefix + name in _POLICIES[kind]:
                return _POLICIES[kind][prefix + name]
    return None


def policy_of(kind: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Policy | None:
    """How a call is cast on a `kind` of device. One that writes into a given tensor never is."""
    if getattr(func, "writes_to_input", True) or kwargs.get("out") is not None:
        return None
    if func is _attend:
        return Policy.LOWER
    if func is _recurrent:
        return Policy.LOWER if kind == "cuda" or args[4].startswith("RNN") else Policy.STATE
    if func.__name__ == "pad" and kind == "cpu":
        mode = args[2] if len(args) > 2 else kwargs.get("mode")
        is_volume = len(args[1] if len(args) > 1 else kwargs.get("pad", ())) > 4
        return Policy.FLOAT32 if mode == "replicate" or (mode == "reflect" and not is_volume) else None
    return _listed(kind, func.definition)
