"""An exported graph, decoded from the JSON of `torch/_export/serde/schema.py`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorkiln import ir
from tensorkiln.errors import ModelError
from tensorkiln.frontends.torch.symbols import evaluate
from tensorkiln.ir import MAX_NESTING, Scalar, Shape

MAX_NODES = 200_000
MAX_RANK = 32
ELEMENTS = {
    1: ir.U8, 2: ir.I8, 3: ir.I16, 4: ir.I32, 5: ir.I64, 6: ir.F16, 7: ir.F32, 8: ir.F64,
    10: ir.C64, 11: ir.C128, 12: ir.BOOL, 13: ir.BF16, 28: ir.U16, 29: ir.F8E4M3FN, 30: ir.F8E5M2,
    34: ir.U32, 35: ir.U64,
}  # fmt: skip
_STRIDED = 7  # The layout of a dense tensor.


def element_numbered(number: int) -> Scalar:
    if number not in ELEMENTS:
        raise ModelError(f"it uses PyTorch's element type {number}, which has no equal here")
    return ELEMENTS[number]


def computed_as(element: Scalar) -> Scalar:
    """Returns the type that stands in for `element`: narrower floats are computed in float32."""
    return ir.F32 if element.is_float and element.bits < 32 else element


class Meta:
    """What PyTorch recorded of a tensor."""

    def __init__(self, entry: Any) -> None:
        self._entry, self.element = entry, element_numbered(entry["dtype"])
        if entry["layout"] != _STRIDED:
            raise ModelError("it uses a sparse tensor; export it with dense ones")
        # A fixed size, or SymPy's text for a dynamic one.
        self.sizes: list[int | str] = [
            x["as_int"] if "as_int" in x else x["as_expr"]["expr_str"] for x in entry["sizes"]
        ]
        self.shape: Shape = tuple(None if isinstance(n, str) else n for n in self.sizes)
        if len(self.shape) > MAX_RANK or not all(
            n is None or (type(n) is int and 0 <= n < 1 << 31) for n in self.shape
        ):
            raise ValueError(f"{self.sizes[:MAX_RANK]} is not a shape")

    @property
    def example_shape(self) -> list[int]:
        return list(map(_example, self._entry["sizes"]))

    @property
    def strides(self) -> list[int]:
        return list(map(_example, self._entry["strides"]))

    @property
    def offset(self) -> int:
        return _example(self._entry["storage_offset"])

    @property
    def layout(self) -> list[tuple[int, int]]:
        """Returns the size and stride of each axis whose size is not 1."""
        return [pair for pair in zip(self.example_shape, self.strides) if pair[0] != 1]

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in reversed(self.layout):
            if stride != expected:
                return False
            expected *= size
        return True


def _example(size: Any) -> int:
    """Returns a size or stride, for one arbitrary value of all symbols."""
    if "as_int" in size:
        return int(size["as_int"])
    return evaluate(size["as_expr"]["expr_str"], defaultdict(lambda: 1024))


class Name(NamedTuple):
    """An argument that refers to an input or to a node's result."""

    text: str


class Node(NamedTuple):
    op: str  # Such as "aten.add_".
    overload: str  # Such as "Tensor".
    arguments: list[tuple[str, Any]]  # By their names in the op's schema.
    results: list[Name | None]
    module: str  # The path of the module that called it.
    name: str

    def __str__(self) -> str:
        return self.op if self.overload in ("", "default") else f"{self.op}.{self.overload}"


class Graph:
    def __init__(self, entry: Any, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"its subgraphs nest over {MAX_NESTING} deep")
        if len(entry["nodes"]) > MAX_NODES:
            raise ModelError(f"it has over {MAX_NODES:,} nodes")
        self._depth, self._tensors, self._sizes = (
            depth,
            entry["tensor_values"],
            entry["sym_int_values"],
        )
        self.inputs = list(map(self.argument, entry["inputs"]))
        self.outputs = list(map(self.argument, entry["outputs"]))
        self.nodes = list(map(self._node, entry["nodes"]))
        given = [x for node in self.nodes for _, x in node.arguments]
        self.used = {x for x in leaves([given, self.outputs]) if isinstance(x, Name)}

    def meta(self, name: Name) -> Meta | None:
        """Returns None for a number."""
        return Meta(self._tensors[name.text]) if name.text in self._tensors else None

    def expression(self, name: Name) -> str | None:
        """Returns SymPy's text for an integer."""
        text: str | None = self._sizes.get(name.text, {}).get("as_expr", {}).get("expr_str")
        return text

    def _node(self, entry: Any) -> Node:
        namespace, *rest = entry["target"].removeprefix("torch.ops.").split(".")
        results = list(leaves(list(map(self.argument, entry["outputs"]))))
        # Each call is "key,path,class". The last is the innermost.
        call = entry["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        return Node(
            ".".join([namespace, *rest[:1]]),
            ".".join(rest[1:]),
            [(x["name"], self.argument(x["arg"])) for x in entry["inputs"]],
            [x if isinstance(x, Name) else None for x in results],
            call[1] if len(call) > 2 else "",
            next((x.text for x in results if isinstance(x, Name)), ""),
        )

    def argument(self, entry: Any) -> Any:
        """Returns a Python value, in which tensors and dynamic sizes are `Name`s."""
        ((kind, value),) = entry.items()
        match kind.removeprefix("as_"):
            case "none":
                return None
            case "tensor" | "custom_obj":
                return Name(value["name"])
            case "name":
                return Name(value)
            case "tensors":
                return [Name(x["name"]) for x in value]
            case "nested_tensors":
                return [[Name(x["name"]) for x in row] for row in value]
            case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
                return self.argument(value)
            case "sym_ints" | "sym_bools" | "sym_floats" | "optional_tensors":
                return list(map(self.argument, value))
            case "float":
                return float(value)  # Infinities are strings.
            case "floats":
                return list(map(float, value))
            case "complex":
                return complex(value["real"], value["imag"])
            case "scalar_type":
                return computed_as(element_numbered(value))
            case "graph":
                return Graph(value["graph"], self._depth + 1)
        return value


def leaves(nest: Any) -> Iterator[Any]:
    if type(nest) in (list, tuple):
        for item in nest:
            yield from leaves(item)
    else:
        yield nest
