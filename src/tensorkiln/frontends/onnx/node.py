"""What a translation sees of its node, and the table of translations.

A translation's positional parameters are the node's inputs, and its keyword-only ones the
attributes. An attribute that later opsets made an input arrives as a constant tensor, in that
input's place. The keyword `node` asks for the `Node`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.sizes import sizes_in
from tensorkiln.ir import Block, Declined, Value, entries
from tensorkiln.rewrite.folding import fold

Translation = TypeVar("Translation", bound=Callable[..., Any])
Choice = TypeVar("Choice")
Ints = tuple[int, ...]
Maybe = Expr | None  # An optional input.
Item = Any  # A tensor, a sequence as a list of tensors, or None for an empty optional.

MAX_RANK = 32
MICROSOFT = "com.microsoft."
TRANSLATIONS: dict[str, Callable[..., Any]] = {}  # By domain and type. ONNX's own have no domain.


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def also_takes(attributes: Collection[str]) -> Callable[[Translation], Translation]:
    """Lets a translation take attributes that several ops share, as `**keywords`."""

    def mark(function: Translation) -> Translation:
        function.__dict__["shared_attributes"] = attributes
        return function

    return mark


def translation_of(name: str) -> Callable[..., Any]:
    """An op without a translation of its own may be the nn dialect's activation of that name."""
    if name in TRANSLATIONS:
        return TRANSLATIONS[name]
    if (kind := nn.activation_named(name)) is None:
        raise Declined("it is not supported")
    return also_takes(kind.fields.kinds)(lambda x, **attributes: b.op(kind, x, **attributes))


class Node(NamedTuple):
    opset: int
    used: tuple[bool, ...]  # For each output, whether anything reads it.
    block: Block

    def uses(self, *outputs: int) -> bool:
        return any(self.used[index] for index in outputs if index < len(self.used))


class Subgraph(Protocol):
    def __call__(self, block: Block, arguments: Sequence[Item]) -> list[Item]:
        """Appends the graph's ops to `block`, and returns its outputs."""


def emit(block: Block, items: Sequence[Item], loc: str = "") -> list[Item]:
    """Appends the ops that compute `items`, and folds them, so that later nodes see constants."""
    tensors = [x for item in items for x in (item if isinstance(item, list) else [item])]
    if any(x is not None and len(x.value.tensor.shape or ()) > MAX_RANK for x in tensors):
        raise Declined(f"a tensor may have at most {MAX_RANK} axes")
    folded: dict[Value, Value] = {}
    for op in block.insert(
        [x.value.op for x in tensors if x is not None and x.value.op], None, loc
    ):
        if folded:
            op.refine()
        if op.operands and (constants := fold(op)):
            constants = [b.tensor(x.array, x.element).value for x in constants]  # As tf.Const.
            folded.update(zip(op.results, constants))
            op.replace_with(constants)

    def current(item: Item) -> Item:
        if isinstance(item, list):
            return list(map(current, item))
        return item if item is None else Expr(folded.get(item.value, item.value))

    return list(map(current, items))


def choose(attribute: str, value: Any, choices: Mapping[Any, Choice]) -> Choice:
    if value not in choices:
        raise Declined(f"{attribute}={value!r} is not supported")
    return choices[value]


def only(attribute: str, value: Any, *supported: Any) -> None:
    choose(attribute, value, dict.fromkeys(supported))


def refuse_inputs(**inputs: Maybe) -> None:
    if given := [name for name, x in inputs.items() if x is not None]:
        raise Declined(f"its input {given[0]} is not supported")


def present(x: Maybe) -> Maybe:
    """Returns None for an empty tensor, which exporters write for an absent input."""
    return None if x is None or x.value.tensor.size == 0 else x


def sizes_of(x: Expr) -> list[Size]:
    """Returns the entries as int32. A tensor's size is read from that tensor, not through `x`."""
    sizes, packed = list[Size](), list[Size]()
    for place, entry in enumerate(entries(x.value)):
        if isinstance(entry, int):
            sizes.append(entry)
        elif entry.origin:
            sizes.append(Expr(entry.origin.value).size(entry.origin.axis))
        else:
            packed = packed or sizes_in(x.value)
            sizes.append(packed[place])
    return sizes


def axes_of(axes: Expr | Sequence[int], rank: int) -> list[int]:
    return [positive_axis(n, rank) for n in (axes.value.ints if isinstance(axes, Expr) else axes)]


def scalar(x: Expr) -> Expr:
    """Returns a tensor of one element with rank 0."""
    if (array := x.value.constant) is not None:
        return b.tensor(array.reshape(()), x.element)
    return x if x.value.tensor.shape == () else b.reshape(x, [])


def plus(x: Expr, bias: Maybe) -> Expr:
    return x if bias is None else x + bias
