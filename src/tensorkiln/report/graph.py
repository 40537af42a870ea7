"""The ops of one signature in running order, with what the page draws for each."""

from __future__ import annotations

from typing import Any

from tensorkiln.analysis import live_bytes, multiply_adds, running_ops, size_in_bytes, type_name
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.ir import Block, Module, Op, Tensor, Value, format_shape

Figures = dict[Op, dict[str, Any]]


def graph_facts(
    module: Module, key: str, figures: Figures, placement: dict[str, Any] | None
) -> list[dict[str, Any]]:
    """Returns a row for each input and op. `reads` holds the rows that feed it."""
    signature = signature_of(module, key)
    block = signature.function.body.block
    placed = dict(zip(running_ops(module), placement["ops"])) if placement else {}
    live, outputs = dict(live_bytes(block)), set(signature.outputs.values())
    rows = [{"name": name, "op": "input", **_tensor(x)} for name, x in signature.inputs.items()]
    row_of = {value: number for number, value in enumerate(signature.inputs.values())}

    def add(op: Op, depth: int) -> None:
        used = [*op.inputs, *op.captures()]
        weights = [tfl.before_widening(x) for x in op.inputs if tfl.is_weight(x)]
        made = [*op.results, *(x for region in op.regions for x in region.arguments)]
        row_of.update(dict.fromkeys(made, len(rows)))
        rows.append(
            {
                "name": op.loc.partition(";")[0],
                "op": op.name,
                "depth": depth,
                **(_tensor(op.results[0]) if op.results else {}),
                "weights": _weight_type(op),
                "reads": sorted({row_of[x] for x in used if x in row_of}),
                "is_output": not outputs.isdisjoint(op.results),
                "bytes": sum(map(size_in_bytes, weights)),
                "macs": multiply_adds(op),
                "live": live.get(op),
                **{name: placed[op][name] for name in ("device", "cause") if op in placed},
                **figures.get(op, {}),
            }
        )
        for region in op.regions:
            for inner in _running(region.block):
                add(inner, depth + 1)

    for op in _running(block):
        add(op, 0)
    return rows


def _running(ops: Block) -> list[Op]:
    return [op for op in ops if not op.is_terminator and not any(map(tfl.is_weight, op.results))]


def _weight_type(op: Op) -> str | None:
    filter = getattr(op, "filter", None)
    if filter is None or not tfl.is_weight(filter):
        return None
    return type_name(tfl.before_widening(filter).element)


def _tensor(value: Value) -> dict[str, Any]:
    if not isinstance(value.type, Tensor):
        return {}
    return {"shape": format_shape(value.type.shape), "type": type_name(value.element)}
