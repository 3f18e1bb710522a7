"""The parts of PyTorch that the packages of docs/libraries.md build on."""

import enum
import importlib
import re

import numpy as np
import pytest

import penlight as torch
from penlight import nn
from penlight.nn import functional as F
from penlight.utils import _pytree as pytree
from penlight.utils.data import DataLoader, IterableDataset, _DatasetKind, _utils


def test_function_modes_can_be_switched_off():
    class Refuse(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            raise LookupError(func.__name__)

    x = torch.ones(2)
    with Refuse():
        with torch._C.DisableTorchFunction():
            assert (x + x).tolist() == [2, 2]
        for name in ("softmax", "log_softmax"):
            with pytest.raises(LookupError, match=f"^{name}$"):
                getattr(F, name)(x, 0)


def test_a_schema_can_default_to_a_dtype_that_no_tensor_has():
    from penlight._library.infer_schema import infer_schema

    def cast(x: torch.Tensor, to: torch.dtype = torch.float4_e2m1fn_x2) -> torch.Tensor: ...

    schema = infer_schema(cast, mutates_args=())
    assert schema == "(Tensor x, ScalarType to=float4_e2m1fn_x2) -> Tensor"
    torch.library.define("parts::cast", schema)
    assert torch.ops.parts.cast.default._schema.arguments[1].default_value is torch.float4_e2m1fn_x2


def test_strides_by_row_and_by_column():
    strides = torch._prims_common.make_contiguous_strides_for
    assert (strides((2, 3, 4)), strides((2, 3, 4), False), strides((5,), False)) == (
        (12, 4, 1),
        (12, 1, 3),
        (1,),
    )


def test_a_checkpoint_is_valid_only_where_every_grad_is_written():
    x, seen = torch.ones((), requires_grad=True), []
    (y := x + 1).register_hook(lambda grad: seen.append(torch.autograd._is_checkpoint_valid()))
    y.backward(retain_graph=True)
    torch.autograd.grad(y, x)
    assert seen == [True, False]


def test_a_replica_has_tables_of_its_own():
    layer = nn.BatchNorm1d(2)
    replica = layer._replicate_for_data_parallel()
    assert replica.running_var is layer.running_var and not list(replica.parameters())
    replica.running_var = None
    assert layer.running_var is not None and len(list(layer.parameters())) == 2


def test_checks_of_attention_and_batch_norm():
    F._verify_batch_size((1, 3, 2))
    with pytest.raises(ValueError, match="several values"):
        F._verify_batch_size((1, 3, 1))
    F._check_key_padding_mask(torch.ones(2, 5), 5, 2)
    with pytest.raises(AssertionError, match=re.escape("(5, 2)")):
        F._check_key_padding_mask(torch.ones(2, 5), 2, 5)


def test_a_fetcher_resumes_from_an_iterator_that_it_is_given():
    class Numbers(IterableDataset):
        def __iter__(self):
            return iter(range(9))

    fetcher = _DatasetKind.create_fetcher(_DatasetKind.Iterable, Numbers(), True, list, False)
    fetcher.dataset_iter = iter(range(6, 9))
    assert (fetcher.fetch([None] * 2), fetcher.ended) == ([6, 7], False)
    assert (fetcher.fetch([None] * 2), fetcher.ended) == ([8], True)
    assert (
        iter(DataLoader(Numbers(), drop_last=True))._drop_last and _utils.worker.ManagerWatchdog().is_alive()
    )


def test_arrays_that_cannot_be_tensors_are_told_by_their_dtype():
    search = _utils.collate.np_str_obj_array_pattern.search
    assert [bool(search(np.array(each).dtype.str)) for each in ("a", b"a", None, 1.0)] == [1, 1, 1, 0]


def test_flags_can_be_set_in_the_block_that_allows_it(monkeypatch):
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    assert torch.backends.cudnn.benchmark


@pytest.mark.parametrize("name", ["cuda", "distributed", "distributions", "nn.utils.prune"])
def test_a_namespace_lists_its_own_names_for_type_checkers(name):
    module = importlib.import_module(f"penlight.{name}")
    own = {
        key
        for key, value in vars(module).items()
        if callable(value) and key[0] != "_" and value.__module__.startswith(module.__name__)
    }
    assert own - set(module.__all__) <= {"M", "hook_for", "narrowed_mask", "scores_for"}
    assert all(hasattr(module, key) for key in module.__all__)


@pytest.mark.parametrize(
    ("rows", "ends", "message"),
    [(4, [3, 1], "must rise"), (4, [-1, 4], "must rise"), (4, [2, 5], "at most 4"), (6, [2, 4], "multiply")],
)
def test_a_grouped_product_refuses_groups_that_do_not_fit(rows, ends, message):
    with pytest.raises(RuntimeError, match=message):
        torch.ops.aten._grouped_mm(torch.ones(2, 4), torch.ones(rows, 3), torch.tensor(ends).int())


@pytest.mark.parametrize("key", ["default", "CPU", "CompositeExplicitAutograd"])
def test_a_kernel_can_be_registered_by_its_dispatch_key(key):
    with torch.library._scoped_library("keyed", "FRAGMENT") as library:
        library.define("twice(Tensor x) -> Tensor")
        torch.library.register_kernel("keyed::twice", key, lambda x: 2 * x, lib=library)
        assert torch.ops.keyed.twice(torch.ones(())).item() == 2


def test_a_constant_is_part_of_a_tree_s_structure():
    class Recipe(enum.IntEnum):
        FAST, EXACT = 1, 2

    pytree.register_constant(Recipe)
    leaves, structure = pytree.tree_flatten([Recipe.FAST, 7])
    assert leaves == [7] and pytree.tree_unflatten([8], structure) == [Recipe.FAST, 8]
    assert structure != pytree.tree_structure([Recipe.EXACT, 7])
    for unfit in (type("ByIdentity", (), {}), type("Unhashable", (list,), {})):
        with pytest.raises(TypeError, match="__eq__"):
            pytree.register_constant(unfit)


def test_an_import_only_op_is_a_key_and_refuses_calls():
    packet = torch.ops._c10d_functional.wait_tensor
    assert {packet.default: 1}[torch.ops._c10d_functional.wait_tensor.default] == 1
    for op in (packet, packet.default):
        with pytest.raises(NotImplementedError, match="_c10d_functional::wait_tensor"):
            op(torch.ones(1))
    assert not hasattr(torch.ops._c10d_functional, "all_reduce")


def test_vmap_s_module_has_what_tensordict_imports():
    names = "Tensor _add_batch_dim _broadcast_to_and_flatten _get_name _maybe_remove_batch_dim"
    needed = {*names.split(), "tree_flatten", "tree_unflatten"}
    assert needed <= set(dir(importlib.import_module("penlight._functorch.vmap")))


def test_array_api_compat_finds_the_device_types_in_an_error():
    with pytest.raises(RuntimeError) as caught:
        torch.device("notadevice")
    listed = re.search("Expected one of (.*?) device type", str(caught.value))[1].split(", ")
    assert {"cpu", "meta", "cuda"} <= {torch.device(name).type for name in listed}
