"""Turns nodes into `tf` ops. Calls are expanded in place; loops and branches become regions."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tensorkiln.dialects import common, tf
from tensorkiln.dialects.func import Func, Return
from tensorkiln.errors import ModelError, internal_error
from tensorkiln.frontends.tensorflow.attributes import attribute_kinds
from tensorkiln.frontends.tensorflow.graph import Graph, Node, Output
from tensorkiln.frontends.tensorflow.op_defs import OpDefs
from tensorkiln.frontends.tensorflow.reference_ops import (
    REFERENCE_OPS,
    is_reference,
    references_taken,
)
from tensorkiln.frontends.tensorflow.tensor_arrays import TENSOR_ARRAY_OPS
from tensorkiln.frontends.tensorflow.vocabularies import TEXT_FILE_OPS, import_text_file
from tensorkiln.ir import (
    MALFORMED,
    OPS,
    Block,
    Element,
    Handle,
    Op,
    Region,
    Tensor,
    UnknownOp,
    Value,
    verify_fields,
)

# Gives the value of a node that stands for something outside the graph, such as a variable.
Binder = Callable[[Node], Value | None]
Values = ChainMap[Node, Sequence[Value]]

_FORWARDED = {"Identity", "IdentityN", "RefIdentity", "PlaceholderWithDefault", "NoOp"}

_RENAMED = {
    "HashTable": "HashTableV2",
    "InitializeTable": "LookupTableImportV2",
    "InitializeTableV2": "LookupTableImportV2",
    "LookupTableFind": "LookupTableFindV2",
    "LookupTableImport": "LookupTableImportV2",
    "LookupTableSize": "LookupTableSizeV2",
}
_KEPT_PRIVATE_ATTRIBUTES = {"_tfl_quant_trait"}


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


class Translator:
    """Translates graphs. `assets` is the folder in which the vocabulary files must lie."""

    def __init__(self, op_defs: OpDefs, assets: Path | None, bind: Binder | None = None) -> None:
        self._op_defs, self._assets, self._bind = op_defs, assets, bind
        self.batch_calls: list[tuple[tf.BatchFunction, Func]] = []  # Neither is named yet.
        self._has_met_unknown = False

    def translate_function(self, graph: Graph, block: Block) -> list[Value]:
        """Translates a graph. A failure lists the unknown ops, whose guessed types may cause it."""
        try:
            return self.translate(graph, list(block.arguments), block)
        except ModelError as error:
            if not self._has_met_unknown:
                raise
            unknown = ", ".join(sorted(_unknown_kinds(graph, set())))
            raise ModelError(
                f"these ops are not supported: {unknown}\nAfter them, it failed at {error}"
            ) from error

    def translate(
        self, graph: Graph, arguments: Sequence[Value], block: Block, outer: Values | None = None
    ) -> list[Value]:
        """Appends the graph's ops to `block`, and returns its results."""
        own: dict[Node, Sequence[Value]] = {
            node: [value] for node, value in zip(graph.arguments, arguments)
        }
        values = ChainMap(own) if outer is None else outer.new_child(own)

        def operands_of(inputs: Sequence[Output], references: int) -> list[Value]:
            """Returns the operands, reading each TF1 variable past the first `references`."""
            operands = []
            for place, (source, index) in enumerate(inputs):
                outputs = own[source] if source in own else values.get(source, ())
                if index >= len(outputs):
                    raise source.error(f"its output {index} is used, but it has {len(outputs)}")
                value = outputs[index]
                if place >= references and is_reference(source, value):
                    value = block.insert([tf.ReadVariableOp(value)], None, source.name)[0].result
                operands.append(value)
            return operands

        for node in graph.nodes:
            operands = operands_of(node.inputs, references_taken(node))
            try:
                own[node] = self._node(node, operands, block, values)
            except MALFORMED as error:
                # A declared op checks itself as it is built, and needs no other exception caught.
                if f"tf.{node.op}" in OPS and not (node.bodies or isinstance(error, ValueError)):
                    raise internal_error(error, f"the importer, on '{node.name}'") from error
                raise node.error(f"it is malformed: {error}") from None
        return operands_of(graph.results, 0)

    def _node(
        self, node: Node, operands: list[Value], block: Block, values: Values
    ) -> Sequence[Value]:
        if node.op in _FORWARDED:
            return operands
        if self._bind is not None and not operands and (bound := self._bind(node)) is not None:
            return [bound]
        if node.op == "BatchFunction":
            return self._batch_call(node, operands, block)
        if node.bodies:
            return self._structured(node, operands, block, values)
        if node.op in TEXT_FILE_OPS:
            ops = [import_text_file(node, operands, self._assets)]
            block.insert(ops, None, node.name)
            return ()
        if rewrite := REFERENCE_OPS.get(node.op) or TENSOR_ARRAY_OPS.get(node.op):
            ops, results = rewrite(node, *operands)
            block.insert([*ops, *(x.op for x in results if x.op)], None, node.name)
            return results
        if node.op in ("Placeholder", "PlaceholderV2"):
            raise node.error("the outputs need it, but it is not an input of their signature")
        op = block.append(self._plain(node, operands))
        for result in op.results:
            result.name = f"{node.name}:{result.index}" if result.index else node.name
            if result.tensor.shape is None:
                rank = self._op_defs.recorded_rank(node, result.index)
                result.type = result.tensor.with_shape(None if rank is None else [None] * rank)
        return op.results

    def _plain(self, node: Node, operands: list[Value]) -> Op:
        kind = _RENAMED.get(node.op, node.op)
        declared = OPS.get(f"tf.{kind}")
        if declared is None:
            names = [x for x in node.attr if x[:1] != "_" or x in _KEPT_PRIVATE_ATTRIBUTES]
            attributes = {name: node.get(name) for name in sorted(names)}
            self._has_met_unknown = True
            types = [Tensor(None, element) for element in self._op_defs.output_elements(node)]
            unknown = UnknownOp.build(operands, attributes, types, loc=node.name)
            has_state = any(map(common.is_resource, operands))
            unknown.name = f"tf.{kind}"
            unknown.pure = self._op_defs.is_stateless(node) and not has_state
            return unknown
        kinds = attribute_kinds(declared.name)
        attributes = {name: node.typed(name, kinds[name]) for name in kinds if name in node.attr}
        stated = None
        if kind == "Const":
            if "value" not in attributes:
                raise ValueError("it has no value")
            stated = [Tensor(attributes["value"].shape, node.typed("dtype", Element))]
            if stated[0].element.dtype != attributes["value"].dtype:
                raise ValueError("its value is not of its data type")
        elif kind == "HashTableV2":
            attributes["shared_name"] = attributes.get("shared_name") or node.name
        op = declared.build(operands, attributes, stated, loc=node.name)
        verify_fields(op)
        return op

    def _batch_call(self, node: Node, operands: list[Value], block: Block) -> list[Value]:
        """Builds a batch call, whose callee stays a function that takes any number of rows."""
        batched = len(node.get("Tin", ()))
        if len(node.bodies[0].arguments) != len(operands) or not 0 < batched <= len(operands):
            raise ValueError("its inputs do not match the arguments of its function")
        types = [x.tensor for x in operands]
        types[:batched] = [x.with_shape(x.shape and (None, *x.shape[1:])) for x in types[:batched]]
        callee = Func.empty("", types, private=True)
        body = callee.body.block
        body.append(Return(self.translate(node.bodies[0], callee.arguments, body)))
        kinds = attribute_kinds(tf.BatchFunction.name)
        settings = {x: node.typed(x, kinds[x]) for x in kinds if x in node.attr and x != "f"}
        settings["operandSegmentSizes"] = batched, len(operands) - batched
        op = tf.BatchFunction.build(operands, settings, callee.type.results, loc=node.name)
        self.batch_calls.append((block.append(op), callee))
        return op.results

    def _structured(
        self, node: Node, operands: list[Value], block: Block, values: Values
    ) -> Sequence[Value]:
        passed = operands if node.op in ("Call", "While") else operands[1:]
        if any(len(body.arguments) != len(passed) for body in node.bodies):
            raise ValueError("its inputs do not match the arguments of its function")
        if node.op == "Call":
            return self.translate(node.bodies[0], operands, block)
        if node.op == "While":
            return self._loop(node, operands, block, values)
        selector = operands[0] if node.op == "Case" else tf.as_condition(operands[0])
        if (known := common.known_selector(selector)) is not None:
            # The other branches may be meant for other shapes, and make no sense with these.
            taken = common.picked(node.bodies, known if node.op == "Case" else int(not known))
            return self.translate(taken, passed, block, values)
        regions = []
        for body in node.bodies:
            inner = Block()
            inner.append(tf.Yield(self.translate(body, passed, inner, values)))
            regions.append(Region(inner))
        if node.op == "Case":
            op: Op = tf.CaseRegion(selector, regions)
        else:
            op = tf.IfRegion(selector, *regions)
        block.insert([op], None, node.name)
        return op.results

    def _loop(self, node: Node, operands: list[Value], block: Block, values: Values) -> list[Value]:
        """Builds a loop. A resource never changes, so it is captured instead of carried."""
        carried = [place for place, x in enumerate(operands) if not common.is_resource(x)]

        def with_carried(replacements: Sequence[Value]) -> list[Value]:
            replaced = dict(zip(carried, replacements))
            return [replaced.get(place, operand) for place, operand in enumerate(operands)]

        cond, body = (
            Block(common.without_shape(operands[x].tensor) for x in carried) for _ in range(2)
        )
        (condition,) = self.translate(node.bodies[0], with_carried(cond.arguments), cond, values)
        cond.insert([tf.Yield([tf.as_condition(condition)])], None, node.name)
        results = self.translate(node.bodies[1], with_carried(body.arguments), body, values)
        if any(_kind_of(old) != _kind_of(new) for old, new in zip(operands, results, strict=True)):
            raise ValueError("its body changes the type of a value")
        body.append(tf.Yield([results[place] for place in carried]))
        loop = tf.WhileRegion([operands[place] for place in carried], Region(cond), Region(body))
        block.insert([loop], None, node.name)
        return with_carried(loop.results)


def _unknown_kinds(graph: Graph, seen: set[Graph]) -> set[str]:
    seen.add(graph)
    handled = {*_FORWARDED, *_RENAMED, *TEXT_FILE_OPS, *REFERENCE_OPS, *TENSOR_ARRAY_OPS}
    kinds = {node.op for node in graph.nodes if not node.bodies and f"tf.{node.op}" not in OPS}
    for body in (body for node in graph.nodes for body in node.bodies if body not in seen):
        kinds |= _unknown_kinds(body, seen)
    return kinds - handled


def _kind_of(value: Value) -> object:
    return value.element.kind if isinstance(value.element, Handle) else value.element
