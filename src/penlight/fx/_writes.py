"""Keeps the effect of a traced program's in-place steps."""

from __future__ import annotations

from collections.abc import Collection

from penlight._graph.graph import Graph
from penlight._graph.node import Node
from penlight.fx._calls import written_by

_VIEWS = """
    as_strided chunk contiguous detach diagonal expand expand_as flatten float getitem movedim narrow permute
    reshape select split squeeze t to transpose unbind unflatten unfold unsqueeze view view_as
""".split()  # noqa: SIM905


def _may_alias(node: Node) -> bool:
    """Whether the value can share memory with its first argument."""
    if node.op not in ("call_function", "call_method") or not (node.args and isinstance(node.args[0], Node)):
        return False
    if node.target is getattr:
        return node.args[1] in ("T", "mT", "data", "real", "imag")
    name = getattr(node.target, "__name__", node.target)
    return (
        name in _VIEWS
        or node._is_statement
        or written_by(node.target, node.args, node.kwargs) is node.args[0]
    )


def _work_on_a_copy(graph: Graph, constant: str) -> None:
    first, *others = reads = graph.find_nodes(op="get_attr", target=constant)
    with graph.inserting_after(first):
        copy = graph.call_method("clone", (first,))
    for read in reads:
        read.replace_all_uses_with(copy, lambda user: user is not copy)
    for read in others:
        graph.erase_node(read)


def keep_writes(graph: Graph, constants: Collection[str] = ()) -> None:
    """Marks the writes that nothing uses, so that they do not count as dead code, and spares the constants.

    `x += y` is recorded as `x + y`, as passes expect. It becomes a write again if anything could tell.
    """
    position = {node: at for at, node in enumerate(graph.nodes)}
    bases: dict[Node, Node] = {}
    last_read: dict[Node, int] = {}  # by base, through any of its aliases so far
    overwritten: dict[str, None] = {}
    for node, at in position.items():
        if node._in_place is not None:
            base = bases[node.args[0]]
            if (base.op == "get_attr" and base.target not in constants) or last_read[base] > at:
                node.target, node._is_statement = node._in_place, True
        base = bases[node] = bases[node.args[0]] if _may_alias(node) else node
        last_read[base] = max([last_read.get(base, at), *map(position.__getitem__, node.users)])
        is_call = node.op in ("call_function", "call_method")
        if is_call and written_by(node.target, node.args, node.kwargs) is not None:
            node._is_statement |= not node.users
            if base.op == "get_attr" and base.target in constants:
                overwritten[base.target] = None
    for constant in overwritten:
        _work_on_a_copy(graph, constant)
