"""Arguments for ATen's overloads: made from the schema, or written out where they must fit one another."""

import re

# The shape and dtype of each tensor.
_KINDS = [(shape, "float64") for shape in [(3, 3), (3,), (), (3, 3, 3), (3, 3, 3, 3)]] + [((3,), "int64")]
_INTEGERS = {"dim": 0, "dim0": 0, "dim1": 0, "dim2": 1, "start": 0, "low": 0, "groups": 1}
_TEXTS = {
    "reduce": "sum",
    "rounding_mode": "floor",
    "approximate": "tanh",
    "equation": "ij,jk",
    "indexing": "xy",
}


def _value(argument, at, shape, dtype, full):
    name, kind = argument.name, argument.type.rstrip("?").replace("SymInt", "int")
    sizes = "".join(f"{size}, " for size in shape)
    tensor = f"{'definite' if len(shape) == 2 else 'r'}({sizes}dtype='{dtype}')"
    if name in ("index", "indices"):
        tensor = "T([2, 0, 1])" if len(shape) != 2 or full else "T([[2, 0, 1], [0, 1, 2], [1, 2, 0]])"
    if name in ("mask", "condition"):
        tensor = f"coins({sizes})"
    if kind.startswith("int["):
        return [3, 3] if name in ("size", "shape") else [0] if "dim" in name else [1, 1] if shape[1:] else [3]
    return {
        "Tensor": tensor,
        **dict.fromkeys(("Tensor[]", "Tensor?[]"), f"[{tensor}, {tensor}]"),
        "int": _INTEGERS.get(name, 1 if full else 2),
        "float": 0.5,
        "Scalar": 2 if dtype == "int64" else 0.3 + at / 10,
        "Scalar[]": [2, 3],
        "bool": full and argument.default is not True and name not in ("pin_memory", "sparse", "sparse_grad"),
        "ScalarType": "torch.float64",
        "str": (name in _TEXTS and repr(_TEXTS[name])) or None,
    }.get(kind)


def _made(schema):
    for shape, dtype in _KINDS:
        for full in (False, True):
            parts = []
            for at, argument in enumerate(schema.arguments):
                value = _value(argument, at, shape, dtype, full)
                if argument.has_default_value() and not (full and value is not None):
                    value = repr(argument.default) if not argument.kwarg_only else None
                if not argument.is_out and (value is not None or not argument.has_default_value()):
                    parts.append(f"{argument.name}={value}" if argument.kwarg_only else str(value))
            yield ", ".join(parts)


def _by_rank(rank):
    """What differs only in its number of spatial dimensions."""
    size, new = [5, 4, 6][:rank], [8, 3, 6][:rank]
    scaled = [length * 3 // 2 for length in size]
    input, one, two, zero = f"n(2, 4, *{size})", [1] * rank, [2] * rank, [0] * rank
    pooled = [length // 2 for length in size]
    resizing = {}
    for pattern, options in (
        ("nearest(_exact)?", [""]),
        (r"\w*(linear|cubic)", ["False, ", "True, "]),
        ("lanczos", ["False, "]),
    ):
        name = rf"_?upsample_{pattern}{rank}d(_aa)?"
        resizing[name] = resizing[f"{name}_backward"] = ""
        for corners in options:
            factors = "1.5, " * rank
            resizing[name] += f"""{input}, {new}, {corners}; {input}, {scaled}, {corners}{factors};
                {input}, {new}, {corners}None; {input}, None, {corners}[{factors}];"""
            resizing[f"{name}_backward"] += f"""n(2, 4, *{new}), {new}, [2, 4, *{size}], {corners};
                n(2, 4, *{scaled}), {scaled}, [2, 4, *{size}], {corners}{factors};"""
    places = f"below(20, 2, 4, *{pooled})"
    return resizing | {
        f"conv{rank}d": (
            f"{input}, n(6, 2, *{two}), n(6), {two}, {one}, {one}, 2; "
            f"{input}, n(6, 4, *{two}), None, {one}, 'same'"
        ),
        f"conv_transpose{rank}d": f"{input}, n(4, 3, *{two}), n(6), {two}, {one}, {one}, 2, {two}",
        f"(max|avg)_pool{rank}d(_with_indices)?": (
            f"{input}, {two}; {input}, {[3] * rank}, {two}, {one}, ceil_mode=True"
        ),
        rf"_?adaptive_\w+_pool{rank}d": f"{input}, {pooled}",
        f"_adaptive_avg_pool{rank}d_backward": f"n(2, 4, *{pooled}), {input}",
        f"avg_pool{rank}d_backward": f"""n(2, 4, *{pooled}), {input}, {two}, [], {zero}, False, True, 3;
            n(2, 4, *{size}), {input}, {[3] * rank}, {one}, {one}, True, False, None""",
        f"max_pool{rank}d_with_indices_backward": (
            f"n(2, 4, *{pooled}), {input}, {two}, {two}, {zero}, {one}, False, {places}"
        ),
        f"max_unpool{rank}d": f"n(2, 4, *{one}), below(20, 2, 4, *{one}), {size}"
        + f", {two}, {zero}" * (rank == 3),
        f"adaptive_max_pool{rank}d_backward": f"n(2, 4, *{pooled}), {input}, {places}",
        f"fractional_max_pool{rank}d_backward": f"n(2, 4, *{pooled}), {input}, {two}, {pooled}, {places}",
        f"re(flec|plica)tion_pad{rank}d": f"{input}, {[1, 2] * rank}; {input}, {[-1, 2] * rank}",
        f"re(flec|plica)tion_pad{rank}d_backward": (
            f"n(2, 4, *{[x + 3 for x in size]}), {input}, {[1, 2] * rank}"
        ),
        f"grid_sampler(_{rank}d)?"
        if rank > 1
        else "grid_sampler": f"{input}, n(2, *{new}, {rank}), 0, 1, True",
        f"grid_sampler_{rank}d_backward": (
            f"n(2, 4, *{new}), {input}, r(2, *{new}, {rank}), 0, 2, False, [True, True]"
        ),
    }


def _recurrent(name, gates):
    weights = f"n({4 * gates}, 3), n({4 * gates}, 4), n({4 * gates}), n({4 * gates})"
    state = "[n({0}), n({0})]" if name == "lstm" else "n({0})"
    options = f"{state.format('2, 2, 4')}, [{weights}, {weights}], True, 1, 0.0, False, True"
    return {
        name: f"n(5, 2, 3), {options}, False; n(5, 3), T([2, 2, 1]), {options}",
        f"{name}_cell": f"n(2, 3), {state.format('2, 4')}, {weights}",
    }


def _each(template, *choices):
    return "; ".join(template.replace("@", str(choice)) for choice in choices)


def _reductions(template):
    return _each(template, 0, 1, 2)


def _loss_backward(shape, template):
    return "; ".join(
        f"n({shape * (not number)}), {template.replace('@', str(number))}" for number in range(3)
    )


_NORMED = "n(3, 4, 2), n(4), n(4), n(4), r(4)"
_HEADS = "n(2, 4, 3, 5), n(2, @, 4, 5), n(2, @, 4, 5)"
_PROJECTIONS = "4, 2, n(12, 4) / 4, n(12), n(4, 4), n(4)"
_MASKS = (
    "None, None",
    "T([[False, False, True], [False] * 3]), 1",
    "torch.ones(3, 3).bool().triu(1), 0",
    "torch.ones(2, 2, 3, 3).triu(1).double(), 2",
)
_CONVOLUTION = "n(2, 4, 5), n(6, 2, 2), n(6), [2], [1], [1], False, [0], 2"
_KINKS = "T([-4, -3, -0.5, 0, 0.5, 1, 3, 30]).double()"
# By `name.overload`, or by a pattern for the name. `;` parts the calls; an overload must take one or more.
_WRITTEN = {
    # PyTorch checks no index of these two, and writes outside its result.
    "_convert_indices_from_coo_to_csr": _each("T([0, 2, 2]), 4@", "", ", out_int32=True"),
    "_convert_indices_from_csr_to_coo": _each(
        "T([0, 1, 1, 3]), T([4, 5, 6])@", "", ", out_int32=True", ", transpose=True"
    ),
    "_foreach_addc(mul|div)_?": _each(
        "[n(2), n(3)], [n(2), n(3)], [r(2), r(3)]@", "", ", 2", ", [2, 3]", ", T([2.0, 3.0])"
    ),
    "_?convolution": _each(f"{_CONVOLUTION}@", "", ", False, False, True", ", False, False, True, True")
    + "; n(2, 4, 5, 3), n(4, 3, 2, 2), None, [2, 2], [1, 0], [1, 2], True, [1, 0], 2",
    "_convolution_mode": "n(2, 4, 5), n(6, 2, 2), n(6), [1], 'same', [1], 2",
    "convolution_backward": """
        n(2, 6, 3), n(2, 4, 5), n(6, 2, 2), [6], [2], [1], [1], False, [0], 2, [True] * 3;
        n(2, 6, 9), n(2, 4, 5), n(4, 3, 2), None, [2], [1], [1], True, [1], 2, [True, True, False]""",
    "(native_batch_norm|_native_batch_norm_legit(_functional)?)": _each(
        f"{_NORMED}, @, 0.2, 1e-3", True, False
    )
    + "; n(3, 4, 2), n(4), None, True, 0.2, 1e-3",
    "_native_batch_norm_legit_no_training|_batch_norm_(no|with)_update": f"{_NORMED}, 0.2, 1e-3",
    "(batch|instance)_norm": _each(f"{_NORMED}, @, 0.2, 1e-3, False", True, False),
    "native_batch_norm_backward": _each(
        "n(3, 4, 2), n(3, 4, 2), n(4), n(4), r(4), n(4), r(4), @, 1e-3, [True] * 3", True, False
    ),
    "native_layer_norm_backward": _each(
        "n(3, 4, 2), n(3, 4, 2), [4, 2], n(3, 1, 1), r(3, 1, 1), @",
        "n(4, 2), n(4, 2), [True] * 3",
        "None, None, [True, False, False]",
    ),
    "native_group_norm": "n(3, 4, 2), n(4), n(4), 3, 4, 2, 2, 1e-3",
    "native_group_norm_backward": "n(3, 4, 2), n(3, 4, 2), n(3, 2), r(3, 2), n(4), 3, 4, 2, 2, [True] * 3",
    "_weight_norm(_interface)?": "n(3, 4), n(3, 1), 0; n(3, 4), n(1, 4), 1",
    # PyTorch multiplies by a float32 sixth, whatever the dtype.
    "hardsigmoid_backward": f"n(8).float(), {_KINKS}.float()",
    "(gelu|hardswish|mish|silu)_backward": f"n(8), {_KINKS}; n(2, 8), n(8)",
    "(hardshrink|softshrink|threshold)_backward": f"n(8), {_KINKS}, 0.5; n(8), n(2, 8), 0.5",
    "(hardtanh|softplus)_backward": f"n(8), {_KINKS}, 0.5, 3",
    "leaky_relu_backward": f"n(8), {_KINKS}, 0.2, False",
    "elu_backward": _each(f"n(8), 2, 3, 0.5, @, {_KINKS}", True, False),
    "elu_?": f"{_KINKS}, 2, 3, 0.5",
    "log_sigmoid_backward": f"n(8), {_KINKS}, (-{_KINKS}.abs()).exp()",
    "glu": "n(2, 4)",
    "glu_backward": "n(2, 2), n(2, 4), 1",
    "_safe_softmax": "T([[-inf, -inf], [0, 1.0]]), 1",
    "select_backward": "n(2), [2, 3], 1, -1",
    "slice_backward": "n(2, 2), [2, 5], 1, 1, 2**63 - 1, 2",
    "diagonal_backward": "n(2), [3, 3], 1, 0, 1",
    "unfold_backward": "n(2, 2, 3), [2, 5], 1, 3, 2",
    "index_select_backward": "n(3, 2), [4, 2], 0, T([1, 1, 3])",
    "embedding": "n(5, 2), below(5, 2, 3), 1",
    "embedding(_dense)?_backward": _each(
        "n(2, 3, 2), below(4, 2, 3), 5, @", "1, True", "-1, False", "1, False, False"
    ),
    "embedding_renorm_": "n(5, 2), T([1, 1, 3]), 0.5, 2.0",
    "_?embedding_bag(_forward_only)?": _each(
        "n(5, 2), T([1, 0, 3, 3, 4]), T([0, 2, 2]), False, @", 0, 1, 2, "1, False, None, False, 3"
    ),
    "(mse|l1|smooth_l1|huber|soft_margin)_loss|kl_div": _reductions("n(2, 3), r(2, 3), @"),
    "(mse|soft_margin)_loss_backward": _loss_backward("2, 3", "n(2, 3), r(2, 3), @"),
    "(smooth_l1|huber)_loss_backward": _loss_backward("2, 3", "n(2, 3), r(2, 3), @, 0.7"),
    "binary_cross_entropy": _reductions("r(2, 3), r(2, 3), r(3), @"),
    "binary_cross_entropy_backward": _loss_backward("2, 3", "r(2, 3), r(2, 3), r(3), @"),
    "binary_cross_entropy_with_logits": _reductions("n(2, 3), r(2, 3), r(3), r(3), @"),
    "nll_loss(_nd|_forward)?|cross_entropy_loss": _reductions(
        "n(5, 3), below(3, 5), r(3), @, 1; n(3), T(2), None, @, 1"
    ),
    "nll_loss2d(_forward)?": _reductions("n(2, 3, 2, 2), below(3, 2, 2, 2), r(3), @, 1"),
    "nll_loss_backward": _loss_backward("5", "n(5, 3), below(3, 5), r(3), @, 1, r()"),
    "nll_loss2d_backward": _loss_backward("2, 2, 2", "n(2, 3, 2, 2), below(3, 2, 2, 2), r(3), @, 1, r()"),
    "multi_margin_loss": _reductions("n(5, 3), below(3, 5), 2, 0.5, r(3), @"),
    "multi_margin_loss_backward": _loss_backward("5", "n(5, 3), below(3, 5), 2, 0.5, r(3), @"),
    "multilabel_margin_loss": _reductions("n(2, 3), T([[1, -1, 0], [2, 0, -1]]), @"),
    "multilabel_margin_loss_backward": _loss_backward(
        "2", "n(2, 3), T([[1, -1, 0], [2, 0, -1]]), @, T([[0, 1, 0], [1, 0, 1]]).double()"
    ),
    "cosine_embedding_loss": _reductions("n(3, 3), n(3, 3), T([1, -1, 1]), 0.1, @"),
    "margin_ranking_loss": _reductions("n(3), n(3), T([1, -1, 1]), 0.1, @"),
    "ctc_loss": _reductions(
        "n(6, 2, 4).log_softmax(2), T([[1, 2], [3, 3]]), [6, 5], [2, 2], 0, @; "
        "n(6, 2, 4).log_softmax(2), T([[1, 2], [3, 3]]), T([6, 5]), T([2, 1]), 0, @"
    ),
    "_scaled_dot_product_(flash_attention_for_cpu|attention_math)": _each(
        (
            f"{_HEADS}; {_HEADS}, is_causal=True, scale=0.3; "
            f"{_HEADS}, attn_mask=n(3, 4).index_fill(0, T(1), -inf)"
        ),
        4,
        2,
    ),
    "_scaled_dot_product_flash_attention_for_cpu_backward": _each(
        f"n(2, 4, 3, 5), {_HEADS}, n(2, 4, 3, 5), (r(2, 3, 4) + 9).mT, 0.0, True, attn_mask=n(3, 4)", 4, 2
    ),
    "_native_multi_head_attention": "; ".join(
        (
            f"*[n(2, 3, 4)] * 3, {_PROJECTIONS}, {mask[: mask.rindex(',')]}, "
            f"{at > 0}, {at > 1}{mask[mask.rindex(',') :]}"
        )
        for at, mask in enumerate(_MASKS)
    ),
    "_transformer_encoder_layer_fwd": "; ".join(
        (
            f"n(2, 3, 4), {_PROJECTIONS}, {at > 1}, {at % 2 > 0}, 1e-3, "
            f"n(4), n(4), n(4), n(4), n(6, 4), n(6), n(4, 6), n(4), {mask}"
        )
        for at, mask in enumerate(_MASKS)
    ),
    "_conj|_neg_view": "c(3, 4); c(3).conj()",
    "im2col": "n(2, 3, 4, 5), [2, 2], [1, 2], [1, 0], [2, 1]",
    "col2im": "n(2, 8, 9), [4, 5], [2, 2], [1, 2], [1, 0], [2, 1]",
    "_fft_r2c": _reductions("n(3, 4), [0, 1], @, True; n(3, 4), [0], @, False"),
    "_fft_c2c": _reductions("c(3, 4), [0, 1], @, True; c(3, 4), [0], @, False"),
    "_fft_c2r": _reductions("c(3, 4), [0, 1], @, 7"),
    "stft": "n(16), 4, 2, 4, r(4), return_complex=True",
    "istft": "c(3, 6), 4, 2, 4, r(4)",
    "to": (
        "n(3), torch.float32; n(3), torch.device('cpu'), torch.int32, False, True; "
        "n(3), T([1, 2]); n(3), dtype=torch.float32, layout=torch.strided"
    ),
    "_assert_async": "T(1); T(1), 'why'",
    "_assert_scalar": "True, 'why'",
    "_assert_tensor_metadata": (
        "n(2, 3), [2, 3], [3, 1], torch.float64, device=torch.device('cpu'), layout=torch.strided"
    ),
    "sym_constrain_range(_for_size)?": "3, min=0, max=5",
    "(sym_)?is_contiguous": "n(2, 3).T; n(2, 3, 4, 5), torch.channels_last",
    "_?unique.*": _each(
        "below(2, 5, 2)@",
        "",
        ", True, True",
        ", True, True, True",
        ", 0",
        ", 0, True, True",
        ", True, True, 0",
    ),
    "lu_solve": "n(3, 2), *torch.linalg.lu_factor(definite(3, 3))",
    "lu_unpack": "*torch.linalg.lu_factor(definite(3, 3))",
    "linalg_lu_solve": "*torch.linalg.lu_factor(definite(3, 3)), n(3, 2)",
    "linalg_ldl_solve": "*torch.linalg.ldl_factor(definite(3, 3)), n(3, 2)",
    "searchsorted": _each(
        "n(5).sort()[0], @", "n(2, 3)", "0.5, right=True", "n(3), out_int32=True, side='right'"
    )
    + "; T([3, 1, 2]), T([2]), sorter=T([1, 2, 0])",
    "_local_scalar_dense": "r(); T([3])",
    "_int_mm": "below(99, 3, 4).char(), -below(99, 4, 2).char()",
    "_grouped_mm": "n(2, 4, 8).float(), n(2, 8, 4).float(); "
    + _each(
        "@, T([4, 8]).int()",
        "n(8, 4).float(), n(2, 4, 12).float()",
        "n(2, 12, 4).float(), n(4, 8).float()",
        "n(4, 8).float(), n(8, 12).float()",
    ),
    "_pdist_forward": "n(4, 3), 1.5",
    "bilinear": "n(2, 3), n(2, 4), n(5, 3, 4), n(5)",
    "as_strided_scatter": "n(3, 3), n(2, 2), [2, 2], [1, 3], 1",
    "binomial": "T([5.0, 40, 3]), T([0.0, 1, 1])",
    # Dropout's masks come from a stream of penlight's own.
    "(feature_)?(alpha_)?dropout_?": "n(2, 3, 2), 0.5, False; n(2, 3, 2), 1.0, True",
    "addbmm_?": "n(2, 4), n(5, 2, 3), n(5, 3, 4), beta=2, alpha=3",
    "addmv_?": "n(2), n(2, 3), n(3), beta=2, alpha=3",
    "addr_?": "n(2, 3), n(2), n(3), beta=2, alpha=3",
    "mv": "n(2, 3), n(3)",
    "affine_grid_generator": _each("n(2, 2, 3), [2, 1, 3, 4], @", True, False),
    "diagonal_scatter": "n(3, 3), n(2), 1, 1, 0",
    "select_scatter": "n(3, 2), n(3), 1, -1",
    "empty_permuted": "[2, 3], [1, 0]",
    "from_file": f"{__file__!r}, False, 8, dtype=torch.uint8",
    "group_norm": "n(3, 4, 2), 2, n(4), n(4), 1e-3, False",
    "histogramdd": _each(
        "r(9, 2), @", "[2, 3], [0, 1, 0, 1], r(9), True", 3, "[T([0, 0.5, 1]).double()] * 2"
    ),
    "imag|view_as_real(_copy)?": "c(2, 3)",
    "view_as_complex(_copy)?": "n(3, 2)",
    "index_fill_?": _each("n(3, 2), 0, T([2, 0]), @", 0.5, "n()"),
    "index_reduce_?": _each("n(3, 2), 0, T([2, 2]), n(2, 2), @", "'prod'", "'mean', include_self=False"),
    "linalg_(cond|norm|matrix_norm)": _each("n(3, 3), @", "'fro'", "'nuc'", 2, -1, "inf", None),
    "linalg_householder_product|orgqr": "n(4, 3), r(3)",
    "ormqr": "n(4, 3), r(3), n(4, 2), True, True",
    "linalg_lstsq": _each(
        "n(5, 3), n(5, 2), driver=@; n(5, 2).mm(n(2, 3)), n(5, 2), 1e-9, driver='gelsd'",
        None,
        "'gels'",
        "'gelsd'",
        "'gelss'",
    ),
    "move(dim|axis)": "n(2, 3, 4), 0, 2; n(2, 3, 4), [0, 1], [2, 0]",
    "narrow.Tensor": "n(5), 0, T(1), 2",
    "randint_like.Tensor": "r(5), T(9)",
    "randint_like.Tensor_generator": "r(5), T(9), generator=torch.Generator().manual_seed(1)",
    "randint_like": _each("r(5), @; r(5), @, generator=torch.Generator().manual_seed(1)", 9, "3, 9"),
    "random_": _each("r(5), @", "", 9, "3, 9", "3, None"),
    "scatter_?": _each(
        "n(3, 2), 0, T([[2, 0]]), @; n(3, 2), 0, T([[2, 0]]), @, reduce='multiply'", 0.5, "n(1, 2)"
    ),
    # Over one dimension, PyTorch leaves `out` unwritten.
    "fft_ihfft[2n]": "n(3, 4); n(3, 4), [4, 3], [0, 1], 'ortho'",
    "_?(unsafe_)?index_put(_|_impl_)?": _each(
        "n(2, 3, 4), [None, T([2, 0])], n(2, 4), @; n(2, 3, 4), [T([1]), None, T([2, 0])], n(2, 3), @;"
        "n(2, 3), [coins(2, 3)], n(), @",
        False,
        True,
    ),
    "(_unsafe_)?index": "n(2, 3, 4), [None, T([2, 2])]; n(2, 3, 4), [T([1]), None, T([2, 0])]",
    "_(log_)?softmax_backward_data": _each("n(2, 3)@, r(2, 3)@, 1, torch.float64", "", ".float()"),
    "conv_tbc": _each("n(5, 2, 3), n(2, 3, 4), n(4)@", "", ", 1"),
    "segment_reduce": _each(
        "n(5, 2), '@', lengths=T([2, 3]); n(5), '@', offsets=T([0, 2, 2, 5]), initial=1", "sum", "max", "mean"
    ),
    "bucketize": _each("@, n(5).sort()[0], right=True", "n(2, 3)", 0.5),
}
for _name, _gates in (("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1)):
    _WRITTEN |= _recurrent(_name, _gates)
for _rank in (1, 2, 3):
    _WRITTEN |= _by_rank(_rank)


def arguments_for(schema):
    name = schema.name.removeprefix("aten::")
    written = _WRITTEN.get(f"{name}.{schema.overload_name}") or ";".join(
        texts for pattern, texts in _WRITTEN.items() if re.fullmatch(pattern, name)
    )
    return list(dict.fromkeys([text.strip() for text in written.split(";") if text.strip()] or _made(schema)))
