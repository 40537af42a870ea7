"""Walks a graph's nodes, and builds the nn and tf ops of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import composites
from tensorkiln.dialects.builder import Expr
from tensorkiln.errors import ModelError
from tensorkiln.frontends.torch.aliases import Variable, View
from tensorkiln.frontends.torch.graph import Graph, Meta, Name, Node, computed_as, leaves
from tensorkiln.frontends.torch.ops.promotion import Number
from tensorkiln.frontends.torch.ops.registry import Aliasing, Record, Training, Translation, find
from tensorkiln.ir import (
    I32,
    MALFORMED,
    Block,
    Declined,
    Tensor,
    Value,
    create_op,
    format_shape,
    merge_shapes,
    shapes_agree,
)

MAX_OPS = 1_000_000  # A write costs an op for each view that it passes through.
MAX_MODULES_LISTED = 3


class Progress:
    """What all graphs of a program have come to so far."""

    def __init__(self) -> None:
        self.op_count = 0
        self.refused: dict[str, dict[str, None]] = {}  # Each with the modules that asked for it.

    def count(self, ops: int) -> None:
        self.op_count += ops
        if self.op_count > MAX_OPS:
            raise ModelError(f"the model comes to over {MAX_OPS:,} ops")

    def refuse(self, what: str, node: Node) -> None:
        self.refused.setdefault(what, {})[f"'{node.module}'" if node.module else "forward"] = None

    def check(self) -> None:
        """Raises with everything that was refused."""
        lines = []
        for what, modules in self.refused.items():
            more = len(modules) - MAX_MODULES_LISTED
            listed = ", ".join(list(modules)[:MAX_MODULES_LISTED])
            lines.append(f"  {what}, in {listed}" + f" and {more} more" * (more > 0))
        if lines:
            way_out = (
                "Export it after run_decompositions(), or define each op with "
                '@composite("aten.name") in a file given to --plugin.'
            )
            raise ModelError("\n".join(["these ops are not supported:", *lines, way_out]))


class Translator:
    """Translates one graph into `block`. A subgraph gets a translator of its own."""

    def __init__(self, graph: Graph, block: Block, progress: Progress) -> None:
        self.graph, self.block, self.progress = graph, block, progress
        self.values: dict[Name, Any] = {}  # A `Variable`, a `Number` or a Python number.
        self.sizes: dict[str | None, b.Size] = {}  # By SymPy's text, so equal sizes are one value.

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Returns the graph's outputs, as `values` holds them."""
        for name, value in zip(self.graph.inputs, inputs, strict=True):
            if isinstance(name, Name):
                self.values[name] = Variable(value) if type(value) is Expr else value
        for node in self.graph.nodes:
            try:
                self._translate(node)
            except Training as cause:
                raise ModelError(
                    f"it was exported in training mode: {_place(node)} {cause}. "
                    "Call model.eval(), and export it again"
                ) from None
            except Declined as reason:
                self.progress.refuse(f"{node} ({reason})" if str(reason) else str(node), node)
                self._bind(node, self._stand_ins(node), None)
            except (*MALFORMED, AttributeError, ModelError) as error:
                self.progress.check()  # A stand-in may be the cause.
                raise ModelError(f"{_place(node)}: {error}") from error
        return [self.lookup(x) for x in self.graph.outputs]

    def inside(self, graph: Graph, block: Block) -> Translator:
        return Translator(graph, block, self.progress)

    def lookup(self, argument: Any) -> Any:
        """Returns the argument with a variable or number for each name."""
        if type(argument) is list:
            return list(map(self.lookup, argument))
        if not isinstance(argument, Name):
            return argument
        if argument not in self.values:
            raise ValueError(f"it uses '{argument.text}', which nothing before it defines")
        return self.values[argument]

    def read(self, value: Any) -> Any:
        """Returns the argument with the present value of each variable."""
        if type(value) is list:
            return list(map(self.read, value))
        return self.inserted(value.read()) if isinstance(value, Variable) else value

    def inserted(self, x: Expr, loc: str = "") -> Expr:
        if x.value.op is not None and x.value.op.block is None:
            self.progress.count(len(self.block.insert([x.value.op], None, loc)))
        return x

    def _translate(self, node: Node) -> None:
        given = [self.lookup(x) for _, x in node.arguments]
        translation, in_place = find(node.op, node.overload)
        for name in (f"{node.op}.{node.overload}", node.op):
            if composite := composites.USERS.get(name):
                self._bind(node, self._expand(composite, node, given), None)
                return
        if translation is None:
            raise Declined
        if translation.takes_graphs:
            self._bind(node, translation.function(self, *given), None)
            return
        if node.results and (known := self._known_size(node.results[0])) is not None:
            self._bind(node, known, None)
            return
        named = {name: self.read(x) for (name, _), x in zip(node.arguments[1:], given[1:])}
        if unknown := translation.unknown_among(named):
            raise Declined(f"with the argument {', '.join(sorted(unknown))}")
        call = partial(translation.function, **named)
        if translation.takes_record and (meta := self.graph.meta(node.arguments[0][1])):
            call = partial(call, Record(meta, len(node.results)))
        results = call(*self.read(given[:1]))
        if translation.aliasing and self._is_view(node, translation.aliasing, named):
            self._bind(node, results, partial(_view, given[0], translation, call, named))
        elif in_place:
            target, before = given[0], self.read(given[0])
            target.write(self._checked(node, b.cast(results, before.element), self._meta(node)))
            self.inserted(target.root.value, _location(node))
            self.values.update(dict.fromkeys(filter(None, node.results), target))
        else:
            self._bind(node, results, None)

    def _known_size(self, name: Name | None) -> b.Size | None:
        text = name and self.graph.expression(name)
        return self.sizes.get(text) if text else None

    def _meta(self, node: Node) -> Meta | None:
        return self.graph.meta(node.results[0]) if node.results and node.results[0] else None

    def _is_view(self, node: Node, aliasing: Aliasing, named: dict[str, Any]) -> bool:
        """Returns whether PyTorch gave a view and not a copy, as the recorded strides show."""
        if node.op.endswith("_copy"):
            return False
        if aliasing is Aliasing.ALWAYS:
            return True
        source, result = self.graph.meta(node.arguments[0][1]), self._meta(node)
        assert source is not None and result is not None
        if aliasing is Aliasing.IF_STRIDES_ALLOW:
            return source.is_contiguous or not result.is_contiguous
        is_same = source.element is result.element and source.layout == result.layout
        return is_same and not named.get("copy")

    def _bind(self, node: Node, results: Any, view: Callable[[Expr, int], View] | None) -> None:
        if results is None:
            return
        for place, (name, result) in enumerate(zip(node.results, leaves(results), strict=True)):
            if name not in self.graph.used or name is None:
                continue
            result = result() if callable(result) else result
            if isinstance(result, Variable):
                self.values[name] = result
            elif meta := self.graph.meta(name):
                result = self._checked(node, result, meta)
                self.values[name] = view(result, place) if view else Variable(result)
            else:
                if isinstance(result, Expr):
                    result = b.cast(result, I32) if result.element.is_integer else result
                    result = Number(self.inserted(result, _location(node)).value)
                self.values[name] = self.sizes[self.graph.expression(name)] = result

    def _checked(self, node: Node, result: Expr, meta: Meta | None) -> Expr:
        """Inserts a result, with the type that PyTorch recorded. Another shape is an error."""
        if meta is None:
            return self.inserted(result, _location(node))
        value = b.cast(result, computed_as(meta.element)).value
        if not shapes_agree(shape := value.tensor.shape, meta.shape):
            raise ValueError(
                f"its result has shape {format_shape(shape)}, but the file says "
                f"{format_shape(meta.shape)}"
            )
        if value.op is not None and (merged := merge_shapes(shape, meta.shape)) != shape:
            value.type = value.tensor.with_shape(merged)
        return self.inserted(Expr(value), _location(node))

    def _result_types(self, node: Node) -> list[Tensor]:
        metas = [name and self.graph.meta(name) for name in node.results]
        return [Tensor(x.shape, computed_as(x.element)) if x else Tensor((), I32) for x in metas]

    def _stand_ins(self, node: Node) -> list[Expr]:
        """Returns results of the right types, so that later refusals are found too."""
        return list(map(Expr, create_op("torch.refused", [], {}, self._result_types(node)).results))

    def _expand(self, composite: composites.Composite, node: Node, given: list[Any]) -> list[Expr]:
        """Expands a composite, with the node's tensors as operands and the rest as attributes."""
        if find(node.op, node.overload)[1] or not any(node.results):
            raise Declined("a composite cannot change its arguments")
        operands: list[Value] = []
        attributes = {}
        for (name, _), value in zip(node.arguments, self.read(given)):
            if any(isinstance(x, Expr) for x in leaves(value)):
                operands += [b.tensor(x).value for x in leaves(value)]
            elif value is not None:
                attributes[name] = tuple(value) if isinstance(value, list) else value
        op = create_op(node.op, operands, attributes, self._result_types(node), loc=_location(node))
        return list(map(Expr, composite.expand(op)))


def _view(
    base: Variable | list[Variable],
    translation: Translation,
    call: Callable[[Any], Any],
    named: dict[str, Any],
    value: Expr,
    place: int,
) -> View:
    if isinstance(base, list):  # Each result views the tensor in the same place.
        others = [x.read() for x in base]
        return View(
            value,
            base[place],
            lambda x: call([*others[:place], x, *others[place + 1 :]])[place],
            None,
        )
    put_back = translation.put_back and partial(translation.put_back, **named)
    return View(value, base, lambda x: list(leaves(call(x)))[place], put_back)


def _location(node: Node) -> str:
    return f"{node.module}/{node.name}" if node.module else node.name


def _place(node: Node) -> str:
    return f"{node} in '{node.module}'" if node.module else f"{node} in forward"
