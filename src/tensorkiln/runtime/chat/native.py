"""Runs a decoder on the native engine. Its signatures share their weights and their caches."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Call, Func, Return, Signature, signatures
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import F32, Array, Module, Op, Value
from tensorkiln.runtime import native
from tensorkiln.runtime.chat.engines import (
    CACHE,
    DECODE,
    LOGITS,
    MASK,
    POSITIONS,
    TOKENS,
    SignatureEngine,
)
from tensorkiln.runtime.passes.calls import copy_into, copy_of
from tensorkiln.runtime.values import Arrays
from tensorkiln.transforms.inline import inline

_FED = TOKENS, POSITIONS, MASK


class NativeEngine(SignatureEngine):
    """NumPy looks up the tokens and their rotary angles. One native call does all the rest."""

    def __init__(self, module: Module, threads: int = 1) -> None:
        _expand_composites(module)
        known = {each.key: each for each in signatures(module)}
        super().__init__(
            {key: {name: x.shape for name, x in each.inputs.items()} for key, each in known.items()}
        )
        if LOGITS not in known[DECODE].outputs:
            raise ModelError(f"its signature '{DECODE}' gives no {LOGITS}")
        caches = {name: x for name, x in known[DECODE].inputs.items() if name.startswith(CACHE)}
        self._order = list(self.keys.values())
        for key in self._order:
            _check_caches(known[key], caches)
        prologues, bodies = zip(*(_split(known[key], list(caches)) for key in self._order))
        self._prologues = Evaluator(Module.of(*prologues))
        self._program = native.compile_stateful(bodies, len(caches), threads)

    def run(self, key: str, inputs: Arrays) -> Array | None:
        inputs[MASK][..., 0] = 0  # Padding that saw nothing would have to read the whole cache.
        arrays = self._prologues.call(key, [inputs[name] for name in _FED])
        return next(iter(self._program.call(self._order.index(key), arrays)), None)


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


def _split(signature: Signature, caches: Sequence[str]) -> tuple[Func, Func]:
    """Returns the ops that have no kernel with all that they depend on, and then the others."""
    *ops, _ = signature.function.body.block
    ops = [op for op in ops if not all(map(tfl.is_weight, op.results))]
    state, early = [signature.inputs[name] for name in caches], set[Op | None]()
    for op in reversed(ops):
        if op in early or not native.supports(op):
            if not op.is_pure or op.regions:
                raise op.error("it has no native kernel")
            early.update([op, *(x.op for x in op.inputs)])
    if any(user in early for cache in state for user in cache.users):
        lacking = next(op for op in reversed(ops) if not native.supports(op))
        raise lacking.error("it has no native kernel")
    late = [op for op in ops if op not in early]
    results = [signature.outputs[LOGITS]] if signature.key == DECODE else []
    used = dict.fromkeys([*(x for op in late for x in op.inputs), *results])
    passed = [x for x in used if (x.op in early or not x.op) and x not in state]
    passed = [x for x in passed if not tfl.is_weight(x)]
    fed, first = [signature.inputs[name] for name in _FED], [op for op in ops if op in early]
    return (
        _function(signature.key, fed, first, passed),
        _function(signature.key, [*state, *passed], late, results),
    )


def _function(name: str, inputs: list[Value], ops: list[Op], outputs: list[Value]) -> Func:
    function = Func.empty(name, [x.type for x in inputs])
    used = {*(x for op in ops for x in op.inputs), *outputs}
    copies = {x: copy_of(x) for x in used if tfl.is_weight(x)}
    copies.update(zip(inputs, function.arguments))
    copy_into(function, ops, copies)
    function.body.block.append(Return([copies[x] for x in outputs]))
    return function
