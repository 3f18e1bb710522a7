"""Nested containers: their leaves, their paths, and their structure as text."""

import inspect
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import pytest

import penlight
from penlight.utils import _pytree as pytree

Pair = namedtuple("Pair", "a b")
TREE = {"a": [1, (2,)], "b": OrderedDict(c=None), "d": defaultdict(list, e=3), "q": deque([4], 3)}


def test_a_structure_survives_its_text():
    leaves, spec = pytree.tree_flatten(TREE)
    again = pytree.treespec_loads(pytree.treespec_dumps(spec))
    assert (again, hash(again), again.unflatten(leaves)) == (spec, hash(spec), TREE)
    assert (spec.num_leaves, spec.num_children, spec.num_nodes) == (5, 4, 11)
    assert repr(spec.child(0)) == "TreeSpec(list, None, [*,\n  TreeSpec(tuple, None, [*])])"
    assert pytree.treespec_pprint(spec.child(0)) == "[*, (*,)]"


def test_a_saved_structure_cannot_name_a_function():
    text = pytree.treespec_dumps(pytree.tree_structure(defaultdict(print)))
    with pytest.raises(NotImplementedError, match="built-in values"):
        pytree.treespec_loads(text)


def test_paths_lead_to_their_leaves():
    tree = [Pair(1, {"x": 2})]
    found = pytree.tree_leaves_with_path(tree)
    assert [pytree.keystr(path) for path, _ in found] == ["[0].a", "[0].b['x']"]
    assert [pytree.key_get(tree, path) for path, _ in found] == [1, 2]
    assert pytree.tree_map_with_path(lambda path, x: len(path) * x, tree) == [Pair(2, {"x": 6})]


def test_a_dataclass_becomes_a_container():
    @dataclass
    class Batch:
        x: int
        y: int | None = None

    pytree.register_dataclass(Batch)
    assert pytree.tree_map(lambda x: x + 1, Batch(1)) == Batch(2)
    with pytest.raises(NotImplementedError, match="serialized_type_name"):
        pytree.treespec_dumps(pytree.tree_structure(Batch(1)))
    pytree._deregister_pytree_node(Batch)
    assert pytree.tree_is_leaf(Batch(1))
    assert "flatten_with_keys_fn" in inspect.signature(pytree.register_pytree_node).parameters


def test_dicts_of_any_kind_and_order_fit_each_other():
    assert pytree.tree_map(max, {"a": 1, "b": 5}, OrderedDict(b=2, a=3)) == {"a": 3, "b": 5}


def test_a_prefix_spreads_over_the_leaves_below_it():
    spec = pytree.tree_structure(([1, 2], 3))
    assert pytree._broadcast_to_and_flatten((0, None), spec) == [0, 0, None]
    assert pytree._broadcast_to_and_flatten([0, 1], spec) is None


def test_results_of_ops_are_told_from_named_tuples():
    result = penlight.ones(2).max(0)
    assert [pytree.is_structseq(result), pytree.is_namedtuple(result), pytree.is_namedtuple(Pair)] == [
        1,
        0,
        1,
    ]
