"""Runs a decoder on the native engine. Its signatures share their weights and their caches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Call, Func, Return, Signature, signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import F32, Array, Module, Value
from tensorkiln.runtime import native
from tensorkiln.runtime.chat.engines import (
    CACHE,
    DECODE,
    LOGITS,
    MASK,
    POSITIONS,
    PREFILL,
    TOKENS,
    SignatureEngine,
)
from tensorkiln.runtime.native.support.layers import widens_weights
from tensorkiln.runtime.passes.calls import copy_into
from tensorkiln.runtime.values import Arrays
from tensorkiln.transforms.inline import inline

_FED = TOKENS, POSITIONS, MASK


class NativeEngine(SignatureEngine):
    """Runs the bytes of a .tflite, which `read` imports. Each signature is one native call."""

    def __init__(self, model: Array, read: Callable[[], Module], threads: int = 1) -> None:
        self._program = native.compile_stateful(model, lambda: _functions_in(read()), threads)
        shapes = {}
        for number, entry in enumerate(self._program.entries):
            key = DECODE if entry.outputs else f"{PREFILL}{number}"
            shapes[key] = {name: port.shape for name, port in zip(_FED, entry.inputs)}
        masks = (entry.inputs[_FED.index(MASK)] for entry in self._program.entries)
        super().__init__(shapes, has_boolean_mask=next(masks).dtype == "bool")
        self._order = list(shapes)

    def run(self, key: str, inputs: Arrays) -> Array | None:
        # Padding that saw nothing would have to read the whole cache.
        inputs[MASK][..., 0] = self.mask_values[1]
        arrays = [inputs[name] for name in _FED]
        return next(iter(self._program.call(self._order.index(key), arrays)), None)


def _functions_in(module: Module) -> tuple[list[Func], int]:
    """Returns a function for each signature, and the number of caches, which they take first."""
    _expand_composites(module)
    known = {each.key: each for each in signatures(module)}
    shapes = {
        key: {name: x.shape for name, x in each.inputs.items()} for key, each in known.items()
    }
    used = [known[key] for key in SignatureEngine(shapes).keys.values()]
    if LOGITS not in known[DECODE].outputs:
        raise ModelError(f"its signature '{DECODE}' gives no {LOGITS}")
    caches = {name: x for name, x in known[DECODE].inputs.items() if name.startswith(CACHE)}
    for signature in used:
        _check_caches(signature, caches)
    for op in module.walk():
        if isinstance(op, tfl.Linear) and widens_weights(op):
            raise op.error("its weights have no native kernel that keeps them narrow")
    return [_with_caches_first(signature, list(caches)) for signature in used], len(caches)


def _expand_composites(module: Module) -> None:
    """Replaces each composite, such as Google's RMS norm, by the ops that the file gives for it."""
    composites = [op for op in module.walk() if isinstance(op, tfl.OtherBuiltin)]
    composites = [op for op in composites if op.builtin_code == "STABLEHLO_COMPOSITE"]
    known = module.symbols()
    for op in composites:
        name, types = op.options().get("decomposition_subgraph_index"), [x.type for x in op.results]
        body = known.get(str(name))
        if not isinstance(body, Func) or [x.type for x in body.returned] != types:
            raise op.error("its decomposition does not give its results")
        if [x.type for x in body.arguments] != [x.type for x in op.inputs]:
            raise op.error("its decomposition does not take its operands")
        op.replace_with(Call.to(body, op.inputs))
    if composites:
        inline(module)


def _check_caches(signature: Signature, caches: dict[str, Value]) -> None:
    if signature.inputs.keys() != {*_FED, *caches}:
        raise ModelError(f"its signatures '{signature.key}' and '{DECODE}' have other caches")
    for name, shared in caches.items():
        cache, updated = signature.inputs[name], signature.outputs.get(name)
        update = updated and updated.op
        is_in_place = isinstance(update, tfl.DynamicUpdateSlice) and update.operand is cache
        if not (is_in_place and cache.used_once and cache.type == shared.type):
            raise ModelError(f"'{signature.key}' cannot update '{name}' in place")
        if cache.element is not F32:
            raise ModelError(f"its cache '{name}' is not float32")


def _with_caches_first(signature: Signature, caches: Sequence[str]) -> Func:
    """Returns a function that gives only the logits, and still holds the caches' updates."""
    inputs = [signature.inputs[name] for name in (*caches, *_FED)]
    function = Func.empty(signature.key, [x.type for x in inputs])
    copies = dict(zip(inputs, function.arguments))
    copy_into(function, list(signature.function.body.block)[:-1], copies)
    results = [signature.outputs[LOGITS]] if signature.key == DECODE else []
    function.body.block.append(Return([copies[x] for x in results]))
    return function
