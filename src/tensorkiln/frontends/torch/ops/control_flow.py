"""Higher-order ops, whose arguments include graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.torch.graph import Graph, computed_as
from tensorkiln.frontends.torch.ops.promotion import (
    Number,
    converted,
)
from tensorkiln.frontends.torch.ops.registry import op, require
from tensorkiln.ir import BOOL, Block, Region

if TYPE_CHECKING:
    from tensorkiln.frontends.torch.translate import Translator


@op("higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast", takes_graphs=True)
def wrapper(outer: Translator, *arguments: Any) -> list[Any]:
    """Gradients play no part, and what autocast would narrow is computed in float32."""
    place = next(n for n, x in enumerate(arguments) if isinstance(x, Graph))
    return outer.inside(arguments[place], outer.block).run(arguments[place + 1 :])


def _call(outer: Translator, graph: Graph, block: Block, inputs: Sequence[Any]) -> list[Expr]:
    inner = outer.inside(graph, block)
    results = inner.read(inner.run(inputs))
    changed = (inner.values[name] for name in graph.inputs if name in inner.values)
    require(not any(getattr(x, "version", 0) for x in changed), "whose body changes its arguments")
    return [b.tensor(x) for x in results]


def _region(block: Block, results: Sequence[Expr]) -> Region:
    block.append(tf.Yield([x.value for x in results]))
    return Region(block)


def _condition(x: Expr) -> Expr:
    return converted(b.reshape(x, []) if x.rank else x, BOOL)


@op("higher_order.cond", takes_graphs=True)
def cond(
    outer: Translator, pred: Any, true_graph: Graph, false_graph: Graph, operands: list[Any]
) -> list[Expr]:
    pred, operands = outer.read([pred, operands])
    if not isinstance(pred, Expr):
        return _call(outer, true_graph if pred else false_graph, outer.block, operands)
    branches = [
        _region(block, _call(outer, graph, block, operands))
        for graph, block in ((true_graph, Block()), (false_graph, Block()))
    ]
    return list(map(Expr, tf.IfRegion(_condition(pred).value, *branches).results))


def _loop(
    test: Callable[[Block, list[Expr]], Expr],
    step: Callable[[Block, list[Expr]], list[Expr]],
    initial: Sequence[Expr],
) -> list[Expr]:
    head, body = (Block(x.value.type for x in initial) for _ in range(2))
    condition = _region(head, [_condition(test(head, list(map(Expr, head.arguments))))])
    update = _region(body, step(body, list(map(Expr, body.arguments))))
    return list(map(Expr, tf.WhileRegion([x.value for x in initial], condition, update).results))


@op("higher_order.while_loop", takes_graphs=True)
def while_loop(
    outer: Translator,
    cond_graph: Graph,
    body_graph: Graph,
    carried: list[Any],
    additional: list[Any],
) -> list[Expr]:
    carried, additional = outer.read([carried, additional])

    def run(graph: Graph, block: Block, state: list[Expr]) -> list[Expr]:
        state = [x if type(first) is Expr else Number(x.value) for x, first in zip(state, carried)]
        return _call(outer, graph, block, [*state, *additional])

    return _loop(
        lambda *place: run(cond_graph, *place)[0],
        partial(run, body_graph),
        [b.tensor(x) for x in carried],
    )


@op("higher_order.scan", takes_graphs=True)
def scan(
    outer: Translator, graph: Graph, init: list[Any], xs: list[Any], additional: list[Any]
) -> list[Expr]:
    """Loops over the first axis of `xs`, and writes each step's outputs into rows of zeros."""
    init, xs, additional = outer.read([init, xs, additional])
    count, carries = xs[0].size(0), len(init)
    rows = []
    for name in graph.outputs[carries:]:
        meta = graph.meta(name)
        assert meta is not None
        require(None not in meta.shape, "whose steps have outputs of dynamic size")
        rows.append(b.fill([count, *meta.example_shape], 0, computed_as(meta.element)))

    def step(block: Block, state: list[Expr]) -> list[Expr]:
        index, *state = state
        results = _call(
            outer, graph, block, [*state[:carries], *(b.gather(x, index) for x in xs), *additional]
        )
        written = [
            b.op(nn.CacheUpdate, y, b.expand_dims(row, 0), index, axis=0)
            for y, row in zip(state[carries:], results[carries:])
        ]
        return [index + 1, *results[:carries], *written]

    count = outer.inserted(b.tensor(count))
    return _loop(lambda _, state: state[0] < count, step, [b.tensor(0), *init, *rows])[1:]


@op("higher_order.map_impl", takes_graphs=True)
def map_(outer: Translator, graph: Graph, xs: list[Any], additional: list[Any]) -> list[Expr]:
    return scan(outer, graph, [], xs, additional)
