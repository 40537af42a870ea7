"""A model as the user names it, imported. What runs it is imported only if it is run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorkiln import pipeline
from tensorkiln.dialects.decoder import decoder_facts
from tensorkiln.dialects.func import Signature, default_signature, signatures
from tensorkiln.errors import ModelError, UsageError, VerificationError
from tensorkiln.frontends import LITERTLM, TFLITE, frontend_for, narrowed
from tensorkiln.frontends.huggingface import hub
from tensorkiln.frontends.selection import Selection
from tensorkiln.ir import Module, Shape, UnknownOp
from tensorkiln.runtime.values import Arrays, Engine

if TYPE_CHECKING:
    from tensorkiln.frontends.torch.live import LiveModel
    from tensorkiln.runtime.litert import LiteRT
    from tensorkiln.verify.reference import Reference

Model = str | os.PathLike[str] | Any  # A path, or a model that is alive in Python.
InputShapes = Mapping[str, Sequence[int | None] | None]


class Source:
    """An imported model. `file` is set for a .tflite, which LiteRT can run as it is."""

    def __init__(
        self,
        model: Model,
        signatures: str | Sequence[str] = (),
        inputs: InputShapes | None = None,
        output_tensors: str | Sequence[str] = (),
        example_inputs: Any = None,
    ) -> None:
        selection = Selection(listed(signatures), checked_shapes(inputs), listed(output_tensors))
        self.file: Path | None = None
        self._live: LiveModel | None = None
        if _is_pytorch(model):
            from tensorkiln.frontends.torch import live

            self.name, self.kind = f"the {type(model).__name__}", "PyTorch"
            self._live = live.LiveModel(model, example_inputs)
            with self.named_in_errors():
                self.module = narrowed(self._live.imported(selection), selection)
        elif example_inputs is not None:
            raise UsageError("example_inputs is for a torch.nn.Module or an ExportedProgram")
        elif isinstance(model, str | os.PathLike):
            is_remote = hub.is_hub_name(model)
            path = hub.download(str(model)) if is_remote else Path(model)
            frontend = frontend_for(path)
            self.name, self.kind = str(model if is_remote else path), frontend.name
            self.file = path if frontend is TFLITE else None
            with self.named_in_errors():
                self.module = frontend.read(path, selection)
        elif isinstance(model, Source):
            self.name, self.kind, self.module = model.name, model.kind, model.module
        else:
            from tensorkiln.frontends.live import import_live

            self.name, self.kind = f"the {type(model).__name__}", "live model"
            with self.named_in_errors():
                self.module = narrowed(import_live(model, selection.inputs), selection)
        if any(isinstance(op, UnknownOp) for op in self.module.walk()):
            from tensorkiln.transforms.composites.decompose import resolve_user_ops

            with self.named_in_errors():
                resolve_user_ops(self.module)

    @property
    def is_decoder(self) -> bool:
        return decoder_facts(self.module) is not None

    @property
    def is_finished(self) -> bool:
        """Returns whether quantize ops in it are final, not ranges that ask for integers."""
        return self.file is not None

    @property
    def own_engine(self) -> Callable[[], Engine] | None:
        """Returns what starts the model's own runtime, or None if `module` is evaluated."""
        return self.on_litert if self.file else None

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (ModelError, VerificationError) as error:
            if self.name not in str(error):
                error.args = (f"{self.name}: {error}",)
            raise

    def signature(self, key: str | None = None) -> Signature:
        """Returns the signature `key`; by default `serving_default`, or else the first."""
        if key is None:
            return default_signature(self.module)
        known = {signature.key: signature for signature in signatures(self.module)}
        if key not in known:
            choices = ", ".join(known)
            raise ModelError(f"{self.name}: it has no signature '{key}'; choose from: {choices}")
        return known[key]

    def as_written(self) -> Engine:
        """Returns an engine that runs the model with no rewrite at all."""
        from tensorkiln.evaluate import Evaluator

        return self.on_litert() if self.file else Evaluator(self.module)

    def reference(self, samples: Sequence[Arrays] = ()) -> Reference:
        """Returns its answers on `samples`, or on seeded inputs."""
        from tensorkiln.verify.reference import Reference

        return Reference(self.module, samples, self.own_engine)

    def check_against_framework(self) -> None:
        """Holds the imported graph to PyTorch's own answer, where the model is a live one."""
        if self._live is not None:
            from tensorkiln.verify.framework import check_answer

            with self.named_in_errors():
                check_answer(self.module, self._live.answer(), self._live.rounds_coarsely)

    def lowered(self) -> Module:
        """Returns the model in builtin ops. A .tflite is that already, and is not optimized."""
        if self.file or self.kind == LITERTLM.name:
            return self.module
        module = self.module.clone()
        with self.named_in_errors():
            pipeline.compile_for(module)
        return module

    def on_litert(self, threads: int = 1) -> LiteRT:
        from tensorkiln.runtime.litert import LiteRT

        file: Path | bytes | None = self.file
        if file is None:
            from tensorkiln.backends.tflite.writer import export_tflite

            file = export_tflite(self.lowered()).to_bytes()
        return LiteRT(file, threads=threads, output_names=list(self.signature().outputs))


def _is_pytorch(model: Model) -> bool:
    names = {f"{kind.__module__}.{kind.__name__}" for kind in type(model).__mro__}
    return bool(
        names & {"torch.nn.modules.module.Module", "torch.export.exported_program.ExportedProgram"}
    ) and not any(x.startswith("keras.") for x in names)


def listed(items: Any) -> list[Any]:
    """Returns a list, even of one name or path that is given bare."""
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def checked_shapes(inputs: InputShapes | None) -> dict[str, Shape | None]:
    return {name: _shape(name, sizes) for name, sizes in (inputs or {}).items()}


def _shape(name: str, sizes: Sequence[int | None] | None) -> Shape | None:
    if sizes is None:
        return None
    try:
        return tuple(None if size is None or size < 0 else size.__index__() for size in sizes)
    except (TypeError, AttributeError):
        raise UsageError(f"the shape of '{name}' must be integers or None, not {sizes!r}") from None
