"""Translates graphs node by node. What cannot be translated is collected, and refused at once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.composites import USERS, Composite
from tensorkiln.errors import ModelError
from tensorkiln.formats.descriptors import Message
from tensorkiln.frontends.onnx import ops as ops  # It fills TRANSLATIONS.
from tensorkiln.frontends.onnx.node import TRANSLATIONS, Item, Node, emit, translation_of
from tensorkiln.frontends.onnx.ordering import GRAPH, schedule, subgraphs
from tensorkiln.frontends.onnx.tensors import Weights
from tensorkiln.ir import F32, I64, MALFORMED, Block, Declined, create_op

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MAX_NODES = 200_000  # With each call of a function, and each pass over a loop's body.
MAX_NESTING = 24  # Of subgraphs and calls.
PLACES_SHOWN = 2

_LOST = object()  # Stands for the outputs of a node that was refused.
_VARIADIC = 0x04  # A flag of code objects.

_READERS: dict[int, Callable[[Any], Any]] = {  # By the attribute's type.
    1: lambda x: x.f,
    2: lambda x: x.i,
    3: lambda x: x.s.decode(),
    6: lambda x: tuple(x.floats),
    7: lambda x: tuple(x.ints),
    8: lambda x: tuple(each.decode() for each in x.strings),
}


class Refused(Exception):
    """A graph's outputs depend on a node that `Importer.refusal` lists."""


class Scope(NamedTuple):
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]  # Of the call, inside a function.
    depth: int


def opsets_of(owner: Message) -> dict[str, int]:
    opsets = {_prefix(x.domain): x.version for x in owner.opset_import}
    if not OLDEST_OPSET <= (version := opsets.get("", OLDEST_OPSET)) <= NEWEST_OPSET:
        raise ModelError(
            f"it has opset {version}, and only {OLDEST_OPSET} to {NEWEST_OPSET} are read. "
            "Export it with one of those, or use onnx.version_converter."
        )
    return opsets


def _prefix(domain: str) -> str:
    return "" if domain in ("", "ai.onnx") else f"{domain}."


class Importer:
    def __init__(self, model: Message, weights: Weights) -> None:
        self._weights = weights
        self._functions = {(_prefix(x.domain) + x.name, x.overload): x for x in model.functions}
        self._refused: dict[tuple[str, str], dict[str, None]] = {}
        self._count = 0

    def translate(
        self,
        graph: Message,
        inputs: dict[str, Expr],
        block: Block,
        opsets: Mapping[str, int],
        outputs: Sequence[str],
    ) -> list[Item]:
        return self._body(graph, outputs, Scope(ChainMap(dict(inputs)), opsets, {}, 0), block)

    def refusal(self) -> str:
        count = len(self._refused)
        lines = [f"{count} kind{'s' * (count > 1)} of op cannot be converted:"]
        for (name, reason), (*places,) in sorted(self._refused.items()):
            more = f" and {len(places) - PLACES_SHOWN} more" * (len(places) > PLACES_SHOWN)
            lines.append(f"  {name} at {', '.join(places[:PLACES_SHOWN])}{more}: {reason}")
        if any("it needs a" in reason or "not known" in reason for _, reason in self._refused):
            lines.append("Where a shape is missing, give it with --input NAME:1,3,224,224.")
        lines.append('Define an op with @composite("onnx.OpType"), in a file given to --plugin.')
        return "\n".join(lines)

    def _body(
        self, body: Message, outputs: Sequence[str], scope: Scope, block: Block
    ) -> list[Item]:
        """Translates the nodes of a graph or function."""
        self._count += len(body.node) + 1
        if self._count > MAX_NODES:
            raise ModelError(f"it has over {MAX_NODES:,} nodes, with its functions expanded")
        if scope.depth > MAX_NESTING:
            raise ModelError(f"its functions recurse, or it nests over {MAX_NESTING} deep")
        nodes, used = schedule(body.node, outputs)
        stored = {
            x.name: partial(self._weights.constant, x) for x in getattr(body, "initializer", ())
        }
        for sparse in getattr(body, "sparse_initializer", ()):
            stored[sparse.values.name] = partial(self._weights.dense, sparse)
        for name, load in stored.items():
            if name in used and name not in scope.values.maps[0]:
                try:
                    scope.values[name] = _named(emit(block, [load()], name)[0], name)
                except (Declined, *MALFORMED) as error:
                    raise ModelError(f"the tensor '{name}': {error}") from None
        for node in nodes:
            results = self._node(node, scope, block, used)
            scope.values.update((name, _named(x, name)) for name, x in zip(node.output, results))
        results = [_lookup(scope, name) for name in outputs]
        if any(x is _LOST for x in results):
            raise Refused
        return results

    def _node(self, node: Message, scope: Scope, block: Block, used: set[str]) -> list[Item]:
        name, loc = _prefix(node.domain) + node.op_type, node.name or node.output[0]
        inputs = [_lookup(scope, x) if x else None for x in node.input]
        wanted = tuple(x in used for x in node.output)
        try:
            translate = self._translator(name, node, scope, wanted, block)
            if any(x is _LOST for x in inputs):
                raise Refused
            returned = translate(inputs, self._attributes(node, scope))
            results = returned if isinstance(returned, tuple) else (returned,)
            if any(wanted[len(results) :]):
                raise Declined(f"its output {wanted.index(True, len(results))} is not supported")
            return emit(block, [x if keep else None for x, keep in zip(results, wanted)], loc)
        except Declined as reason:
            self._refused.setdefault((name, str(reason)), {})[_place(node, loc)] = None
        except Refused:
            pass
        except (*MALFORMED, AttributeError) as error:
            raise ModelError(f"{name} at '{loc}': {error}") from error
        except ModelError as error:
            if scope.depth:
                raise
            raise ModelError(f"{name} at '{loc}': {error}") from error
        for graph in subgraphs(node):  # They may hold more ops to list.
            with suppress(Refused):
                self._subgraph(graph, scope, Block(), [_LOST] * len(graph.input))
        return [_LOST] * len(wanted)

    def _translator(
        self, name: str, node: Message, scope: Scope, wanted: tuple[bool, ...], block: Block
    ) -> Callable[[list[Item], dict[str, Any]], Any]:
        function = self._functions.get((name, node.overload))
        is_known = function is not None or name in TRANSLATIONS
        composite = USERS.get(f"onnx.{node.op_type}") or (not is_known and USERS.get(node.op_type))
        if composite:
            return partial(_through_composite, composite, node)
        if function is not None:
            return partial(self._call, function, scope, block)
        translation = translation_of(name)
        if not (prefix := _prefix(node.domain)) and prefix not in scope.opsets:
            raise ModelError("the model states no opset; the file may be truncated")
        return partial(_apply, translation, Node(scope.opsets.get(prefix, 1), wanted, block))

    def _call(
        self,
        function: Message,
        scope: Scope,
        block: Block,
        inputs: list[Item],
        attributes: dict[str, Any],
    ) -> tuple[Item, ...]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        defaults = {x.name: self._attribute(x, scope) for x in function.attribute_proto}
        opsets = {**scope.opsets, **opsets_of(function)}
        inner = Scope(ChainMap(values), opsets, defaults | attributes, scope.depth + 1)
        return tuple(self._body(function, function.output, inner, block))

    def _subgraph(
        self, graph: Message, scope: Scope, block: Block, arguments: Sequence[Item]
    ) -> list[Item]:
        if len(arguments) > len(graph.input):
            raise ValueError(f"its body takes {len(graph.input)} inputs, not {len(arguments)}")
        values = scope.values.new_child({x.name: given for x, given in zip(graph.input, arguments)})
        inner = scope._replace(values=values, depth=scope.depth + 1)
        return self._body(graph, [y.name for y in graph.output], inner, block)

    def _attributes(self, node: Message, scope: Scope) -> dict[str, Any]:
        attributes = {}
        for each in node.attribute:
            if not each.ref_attr_name:
                attributes[each.name] = self._attribute(each, scope)
            elif (given := scope.attributes.get(each.ref_attr_name)) is not None:
                # A constant may be used in several blocks, so each use has its own.
                is_tensor = isinstance(given, Expr)
                attributes[each.name] = (
                    b.tensor(given.value.array, given.element) if is_tensor else given
                )
        return attributes

    def _attribute(self, attribute: Message, scope: Scope) -> Any:
        if read := _READERS.get(attribute.type):
            return read(attribute)
        if attribute.type == GRAPH:
            return partial(self._subgraph, attribute.g, scope)
        if attribute.HasField("t"):
            return self._weights.constant(attribute.t)
        if attribute.HasField("sparse_tensor"):
            return self._weights.dense(attribute.sparse_tensor)
        raise Declined(f"the type of its attribute {attribute.name} is not supported")


def _apply(
    function: Callable[..., Any], node: Node, inputs: list[Item], attributes: dict[str, Any]
) -> Any:
    """Calls a translation. An attribute that it does not name could change the op's meaning."""
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    while inputs and inputs[-1] is None:
        inputs.pop()
    if len(inputs) > len(positional) and not code.co_flags & _VARIADIC:
        raise Declined(f"its input {len(inputs) - 1} is not supported")
    required = positional[: len(positional) - len(function.__defaults__ or ())]
    if absent := [name for name, x in zip(required, inputs) if x is None]:
        raise ValueError(f"it lacks the input {absent[0]}")
    shared = getattr(function, "shared_attributes", ())
    for name, value in attributes.items():
        if name in positional:
            first = value[0] if isinstance(value, tuple) and value else value
            attributes[name] = b.tensor(value, F32 if isinstance(first, float) else I64)
        elif name == "node" or (name not in keywords and name not in shared):
            raise Declined(f"its attribute {name} is not supported")
    return function(*inputs, **attributes, **({"node": node} if "node" in keywords else {}))


def _through_composite(
    composite: Composite, node: Message, inputs: list[Item], attributes: dict[str, Any]
) -> tuple[Expr, ...]:
    op = create_op(f"onnx.{node.op_type}", [], attributes, [], loc=node.name)
    return tuple(composite.call(op, inputs))


def _lookup(scope: Scope, name: str) -> Item:
    try:
        return scope.values[name]
    except KeyError:
        raise ModelError(f"it reads '{name}', which nothing in the graph defines") from None


def _named(item: Item, name: str) -> Item:
    if isinstance(item, Expr) and not item.value.name:
        item.value.name = name
    return item


def _place(node: Message, loc: str) -> str:
    """Names a node with its module. The TorchScript exporter has the module in the name already."""
    path = next((x.value for x in node.metadata_props if x.key == "namespace"), "")
    modules = path.split("/")[:-1]
    return f"'{loc}' ({modules[-1].removeprefix(': ')})" if modules else f"'{loc}'"
