"""A module or exported program that is alive in the PyTorch that the caller loaded."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import UsageError, callers_code
from tensorkiln.frontends.selection import Selection
from tensorkiln.frontends.torch import import_file
from tensorkiln.ir import Array, Module


class LiveModel:
    """It is saved as a `.pt2` and read back, so that it converts just as its file would."""

    def __init__(self, model: Any, example_inputs: Any) -> None:
        self._torch = torch = sys.modules["torch"]
        self._trees, self._model = torch.utils._pytree, model
        is_exported = not isinstance(model, torch.nn.Module)
        if isinstance(model, torch.jit.ScriptModule):
            raise UsageError(
                "PyTorch cannot export TorchScript; pass the module that it was made of"
            )
        if example_inputs is None and not is_exported:
            raise UsageError("a torch.nn.Module needs example_inputs=(x, ...), to be traced with")
        self._example = (
            model.example_inputs if example_inputs is None else self._call(example_inputs)
        )
        with callers_code():
            self._program = model if is_exported else torch.export.export(model, *self._copies())

    def _call(self, given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns positional and keyword arguments."""
        given = self._trees.tree_map_only(np.ndarray, self._torch.tensor, given)
        if isinstance(given, Mapping):
            return (), dict(given)
        return tuple(given) if isinstance(given, tuple | list) else (given,), {}

    def _copies(self) -> Any:
        """Copies the example, since `forward` may change it."""
        return self._trees.tree_map_only(
            self._torch.Tensor, lambda x: x.detach().clone(), self._example
        )

    def imported(self, selection: Selection) -> Module:
        pending = [*self._program.call_spec]
        while pending:  # PyTorch saves only the named tuples that it was told of.
            tree = pending.pop()
            pending += tree.children()
            kind = tree.context
            if (
                isinstance(kind, type)
                and issubclass(kind, tuple)
                and kind not in self._trees.SUPPORTED_SERIALIZED_TYPES
            ):
                name = f"{kind.__module__}.{kind.__qualname__}.{id(kind)}"
                self._trees._register_namedtuple(kind, serialized_type_name=name)
        # Mapped weights outlive their file, except on Windows, where the file then stays.
        with tempfile.TemporaryDirectory(
            prefix="tensorkiln-", ignore_cleanup_errors=True
        ) as folder:
            path = Path(folder) / "model.pt2"
            with callers_code():
                self._torch.export.save(self._program, path)
            return import_file(path, selection)

    @property
    def rounds_coarsely(self) -> bool:
        """Returns whether PyTorch computes some of it in half precision or in integers."""
        graphs = [x.graph for x in self._program.graph_module.modules() if hasattr(x, "graph")]
        nodes = [node for graph in graphs for node in graph.nodes]
        halves = self._torch.float16, self._torch.bfloat16
        return any(
            "quantize" in str(node.target) or getattr(node.meta.get("val"), "dtype", None) in halves
            for node in nodes
        )

    def answer(self) -> tuple[list[Array], list[Array]] | None:
        """Runs the example, if there is one, and returns its inputs and outputs in order."""
        if self._example is None:
            return None
        torch, program = self._torch, self._program
        model = program.module() if self._model is program else self._model
        arguments, keywords = self._copies()
        keywords = {name: keywords[name] for name in program.call_spec.in_spec.child(1).context}
        leaves = self._trees.tree_leaves((arguments, keywords))
        is_fed = [
            type(x.arg).__name__ != "ConstantArgument"
            for x in program.graph_signature.input_specs
            if x.kind.name == "USER_INPUT"
        ]
        inputs = [self._array(x) for x, fed in zip(leaves, is_fed, strict=True) if fed]
        state = [(x, x.clone()) for x in model.buffers()]
        try:
            with torch.no_grad(), callers_code():
                results = self._trees.tree_leaves(model(*arguments, **keywords))
            return inputs, [self._array(x) for x in results if x is not None]
        finally:
            with torch.no_grad():
                for buffer, before in state:
                    if not torch.equal(buffer, before):
                        buffer.copy_(before)

    def _array(self, x: Any) -> Array:
        x = self._torch.as_tensor(x)
        return np.array((x.float() if x.dtype == self._torch.bfloat16 else x).numpy(force=True))
