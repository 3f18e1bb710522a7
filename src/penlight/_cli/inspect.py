"""Lists a checkpoint's tensors, the storages that they share, and the bytes that none of them uses.

For a .pt2, TorchScript or ONNX file, it lists the graph's inputs, outputs and ops. It runs no code from the
file, and reads no tensor's data but what an ONNX file has within its graph.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import pickle
from typing import Any

from penlight import Tensor
from penlight._cli import UsageError
from penlight._cli.graph_files import graph_in
from penlight._ops.shape.strided import Placement
from penlight.serialization._load import read_path
from penlight.serialization._reader import Reader
from penlight.serialization._refusals import Unloadable
from penlight.serialization._stand_ins import named_tensors
from penlight.sparse._entries import PLACE_NAMES

MOST_RUNS = 1 << 24  # past this, a tensor counts as using everything between its first and last elements


def _runs(tensor: Tensor) -> tuple[Any, int]:
    """Where each unbroken run of the tensor's bytes starts, and the runs' length."""
    import numpy as np

    size, place = tensor.element_size(), Placement.of(tensor)
    starts, length = np.array([place.offset]), 1
    for step, count in sorted(zip(place.strides, place.shape)):
        if step <= length and len(starts) == 1:
            length += (count - 1) * step
        elif len(starts) * count > MOST_RUNS:
            return np.array([place.offset * size]), (place.end - place.offset) * size
        else:
            starts = (starts + np.arange(count)[:, None] * step).ravel()
    return starts * size, length * size


def _used_bytes(tensors: list[Tensor]) -> int:
    import numpy as np

    runs = [_runs(tensor) for tensor in tensors if tensor.numel()]
    if not runs:
        return 0
    starts = np.sort(np.concatenate([first for first, _ in runs]))
    ends = np.sort(np.concatenate([first + length for first, length in runs]))
    gaps = np.maximum(starts[1:] - ends[:-1], 0)
    return int(ends[-1] - starts[0] - gaps.sum())


def _stored_parts(name: str, tensor: Any) -> list[tuple[str, Tensor]]:
    if tensor.layout not in PLACE_NAMES:
        return [(name, tensor)]
    return [
        (f"{name}.{role}", part)
        for role, part in zip((*PLACE_NAMES[tensor.layout], "values"), tensor._parts())
    ]


def summary(path: str) -> dict[str, Any]:
    graph = graph_in(path)
    if graph is None:
        return _tensor_facts(path)
    if graph["kind"] == "TorchScript":
        with contextlib.suppress(Unloadable):  # it has only code, or tensors of a kind that cannot be listed
            return _tensor_facts(path) | {"graph": graph}
    return {"format": graph["kind"], "graph": graph}


def _tensor_facts(path: str) -> dict[str, Any]:
    root, reader = read_path(path, lambda: Reader("nothing", "meta", encoding="latin1"))
    named = [part for each in named_tensors(root) for part in _stored_parts(*each)]
    keys = {storage: key for key, storage in reader.storages.items()}
    users: dict[str | None, list[tuple[str, Tensor]]] = {}
    tensors = []
    for name, tensor in named:
        key = keys.get(tensor.untyped_storage())
        users.setdefault(key, []).append((name, tensor))
        geometry = {
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
            "offset": tensor.storage_offset(),
        }
        dtype = vars(tensor).get("stored_dtype")
        dtype = dtype if isinstance(dtype, type(tensor.dtype)) else tensor.dtype
        tensors.append({"name": name, "dtype": dtype._name, **geometry, "storage": key})
    storages = [
        {
            "key": key,
            "bytes": storage.nbytes(),
            "unused_bytes": storage.nbytes() - _used_bytes([tensor for _, tensor in users.get(key, [])]),
            "tensors": [name for name, _ in users.get(key, [])],
        }
        for key, storage in reader.storages.items()
    ]
    totals = {field: sum(storage[field] for storage in storages) for field in ("bytes", "unused_bytes")}  # type: ignore[misc]
    return {"format": reader.format, "tensors": tensors, "storages": storages, **totals}


def _printable(name: str) -> str:
    return name if name.isprintable() and name else repr(name)


def _table(rows: list[Any]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _graph_report(graph: dict[str, Any]) -> str:
    rows = [
        (side, _printable(each["name"]), _printable(each["type"]))
        for side in ("input", "output")
        for each in graph[f"{side}s"]
    ]
    ops = [(_printable(name), str(count)) for name, count in graph["ops"].items()]
    total = f"{graph['kind']} graph: {sum(graph['ops'].values())} calls of {len(ops)} ops"
    return "\n".join([*_table(rows), "", *_table([("op", "calls"), *ops]), "", total])


def report(facts: dict[str, Any]) -> str:
    parts = [_tensor_report(facts)] if "tensors" in facts else []
    return "\n\n".join([*parts, _graph_report(facts["graph"])] if "graph" in facts else parts)


def _tensor_report(facts: dict[str, Any]) -> str:
    rows = [("name", "dtype", "shape", "strides", "offset", "storage")]
    for tensor in facts["tensors"]:
        cells = (
            tensor["dtype"],
            tuple(tensor["shape"]),
            tuple(tensor["strides"]),
            tensor["offset"],
            tensor["storage"] or "-",
        )
        rows.append((_printable(tensor["name"]), *(_printable(str(cell)) for cell in cells)))  # type: ignore[arg-type]
    lines = [*_table(rows), ""]
    for storage in facts["storages"]:
        key = _printable(storage["key"])
        if len(storage["tensors"]) > 1:
            lines.append(f"storage {key} is shared by {', '.join(map(_printable, storage['tensors']))}")
        if storage["unused_bytes"]:
            lines.append(
                f"storage {key}: no tensor uses {storage['unused_bytes']:,} of its {storage['bytes']:,} bytes"
            )
    counts = f"{len(facts['tensors'])} tensors in {len(facts['storages'])} storages"
    lines.append(
        f"{facts['format']} format: {counts}, {facts['bytes']:,} bytes, {facts['unused_bytes']:,} unused"
    )
    return "\n".join(lines)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="penlight inspect", description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--json", action="store_true", help="print the same facts as JSON")
    options = parser.parse_args(arguments)
    try:
        facts = summary(options.file)
    except OSError as error:
        raise UsageError(f"cannot read {options.file}: {error.strerror or error}") from error
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise UsageError(f"{options.file}: {error}") from error
    print(json.dumps(facts, indent=1) if options.json else report(facts))
    return 0
