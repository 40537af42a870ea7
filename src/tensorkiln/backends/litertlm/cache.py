"""Turns a decoder's forward pass into the signatures that LiteRT-LM calls, with a KV cache."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.func import Func, Return, functions
from tensorkiln.ir import F32, I32, Module, Tensor, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.chat.engines import CACHE, DECODE, LOGITS, MASK, POSITIONS, PREFILL, TOKENS

PREFILL_LENGTHS = 128, 32  # Each call costs its whole length, so short turns want a short one.


def prefill_lengths(context: int) -> list[int]:
    """Returns both lengths, halved until the longer leaves half of a small cache free."""
    long, short = PREFILL_LENGTHS
    while 2 * long > context:
        long, short = long // 2, max(short // 2, 2)
    return [long, short]


@register_pass("add-kv-cache")
def add_kv_cache(module: Module, context: int = 2048) -> None:
    """Replace a decoder's forward pass by prefill and decode signatures that share its weights."""
    (forward,) = functions(module)
    lengths = {f"{PREFILL}_{length}": length for length in prefill_lengths(context)} | {DECODE: 1}
    for key, length in lengths.items():
        module.body.block.append(_Step(key, length, context).build(forward))
    forward.erase()


class _Step:
    """One signature, which takes `length` tokens."""

    def __init__(self, key: str, length: int, context: int) -> None:
        self._key, self._context = key, context
        self._function = Func.empty(key, [])
        self._inputs: dict[str, Value] = {}
        self._caches: dict[str, Value] = {}  # As updated.
        self._tokens = self._input(TOKENS, Tensor((1, length), I32))
        self._positions = self._input(POSITIONS, Tensor((length,), I32))
        self._mask = self._input(MASK, Tensor((1, 1, length, context), F32))
        self._windows: dict[int | None, Expr] = {None: self._mask}
        self._start = self._positions[0]  # The others are 0 where the tokens are padding.

    def build(self, forward: Func) -> Func:
        mapped = {forward.arguments[0]: self._tokens.value}
        *ops, _ = forward.body.block
        for op in ops:
            copy = op.build([x and mapped[x] for x in op.operands], op.attributes, loc=op.loc)
            if isinstance(copy, tf.Range):
                mapped[op.result] = self._positions.value
            elif isinstance(copy, nn.Attention):
                mapped[op.result] = self._attend(copy).result
            else:
                mapped.update(zip(op.results, copy.results))
        # Only what the outputs need is inserted, so prefill ends at its last layer's cache.
        outputs = self._caches | (
            {LOGITS: mapped[forward.returned[0]]} if self._key == DECODE else {}
        )
        self._function.body.block.append(Return(list(outputs.values())))
        self._function.export(self._key, list(self._inputs), list(outputs))
        return self._function

    def _attend(self, op: nn.Attention) -> nn.Attention:
        """attention(q, k, v), causal  ->  attention(q, update(keys, k), update(values, v), mask)"""
        if op.mask or not op.causal:
            raise op.error("only causal attention without a mask can be cached")
        layer = len(self._caches) // 2
        key = self._update(f"k_{layer}", Expr(op.key), axis=2).value
        # Values are cached as [depth, slots], so that both matmuls read their cache by rows.
        columns = self._update(f"v_{layer}", b.move_axis(Expr(op.value), 2, 3), axis=3)
        value = b.move_axis(columns, 3, 2).value
        if op.window and op.window not in self._windows and op.window < self._context:
            is_old = self._positions[:, None] - op.window >= b.arange(self._context)
            self._windows[op.window] = self._mask + b.cast(is_old, F32) * nn.MASKED_LOGIT
        mask = self._windows.get(op.window, self._mask).value
        return op.replace(key=key, value=value, mask=mask, causal=False, window=None)

    def _update(self, name: str, update: Expr, axis: int) -> Expr:
        shape = tuple(self._context if n == axis else size for n, size in enumerate(update.shape))
        cache = self._input(CACHE + name, Tensor(shape, F32))
        updated = b.op(nn.CacheUpdate, cache, update, self._start, axis=axis)
        self._caches[CACHE + name] = updated.value
        return updated

    def _input(self, name: str, type: Tensor) -> Expr:
        self._inputs[name] = self._function.body.block.add_argument(type)
        return Expr(self._inputs[name])
