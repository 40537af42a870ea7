"""The greedy driver: refines shapes, folds, applies rules and erases dead ops, to a fixpoint."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from tensorkiln.errors import VerificationError
from tensorkiln.ir import (
    Handle,
    Op,
    Quantized,
    Tensor,
    Value,
    refined_type,
    shapes_agree,
    verify_types,
)
from tensorkiln.rewrite.folding import fold
from tensorkiln.rewrite.rules import Rule

MAX_REWRITES_PER_OP = 1000  # Past this, some rules undo each other.


class Trial:
    """Counts rewrites and stops them at a limit, so that a faulty one can be found by bisection."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.count = 0
        self.last_rule = self.last_op = ""

    def allows(self, rule_name: str, op: Op) -> bool:
        if self.count >= self.limit:
            return False
        self.count, self.last_rule, self.last_op = self.count + 1, rule_name, str(op)
        return True


_trial: ContextVar[Trial | None] = ContextVar("trial", default=None)


@contextmanager
def limit_rewrites(limit: float) -> Iterator[Trial]:
    trial = Trial(limit)
    token = _trial.set(trial)
    try:
        yield trial
    finally:
        _trial.reset(token)


def apply_rules(root: Op, rules: Iterable[Rule] = (), *, folding: bool = True) -> bool:
    """Rewrites all that `root` holds. Returns whether anything was rewritten."""
    driver = _Driver(list(rules), folding)
    # A rule sees several ops deep, but an edit wakes only its neighbours; so iterate to a fixpoint.
    while driver.iterate(root):
        pass
    return driver.rewrites > 0


def erase_if_dead(ops: Iterable[Op]) -> list[Value]:
    """Erases the dead ones, and what dies with them. Returns the values that lost a use."""
    stack, released = list(ops), []
    while stack:
        op = stack.pop()
        if op.block is not None and op.is_dead:
            used = op.inputs + op.captures()
            op.erase()
            released += used
            stack += (value.op for value in used if value.op)
    return released


class _Driver:
    def __init__(self, rules: list[Rule], folding: bool) -> None:
        self.folding = folding
        self.rules_for: Callable[[Any], list[Rule]] = cache(
            lambda kind: [x for x in rules if issubclass(kind, x.root)]
        )
        self.trial = _trial.get()
        self.rewrites = self.max_rewrites = 0
        self.queue: deque[Op] = deque()
        self.queued: set[Op] = set()

    def iterate(self, root: Op) -> bool:
        """Visits every op, and again those that an edit wakes. Returns whether any changed."""
        before, queue, queued = self.rewrites, self.queue, self.queued
        ops = list(root.walk())[1:]
        self.max_rewrites = self.max_rewrites or MAX_REWRITES_PER_OP * (len(ops) + 10)
        # Half of all ops are constants that are in use, and that no rule looks at.
        queue += [
            op
            for op in ops
            if op.operands or self.rules_for(type(op)) or op.constant is None or op.is_dead
        ]
        queued.update(queue)
        while queue:
            op = queue.popleft()
            if op in queued and op.block is not None:
                queued.remove(op)
                self.visit(op)
        return self.rewrites > before

    def wake(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if op not in self.queued:
                self.queued.add(op)
                self.queue.append(op)

    def visit(self, op: Op) -> None:
        if op.is_dead:
            self.wake_last_users(erase_if_dead([op]))
            return
        if op.refine():
            self.wake(user for result in op.results for user in result.users)
        if self.folding and (constants := fold(op)) and self.allows("constant folding", op):
            self.replace(op, constants, "constant folding")
            return
        for rule in self.rules_for(type(op)):
            replacement = rule.__call__(op)  # Twice as quick as `rule(op)`, in the hottest loop.
            if replacement is not None and self.allows(rule.name, op):
                values = [replacement] if isinstance(replacement, Value) else replacement
                self.replace(op, values, rule.name)
                return

    def allows(self, rule_name: str, op: Op) -> bool:
        return self.trial is None or self.trial.allows(rule_name, op)

    def replace(self, op: Op, replacement: Op | Sequence[Value], rule_name: str) -> None:
        self.rewrites += 1
        if self.rewrites > self.max_rewrites:
            raise VerificationError(f"the rule {rule_name} keeps rewriting {op} without end")
        users = [user for result in op.results for user in result.users]
        if replacement is op:
            self.wake([op, *users])
            return
        values = replacement.results if isinstance(replacement, Op) else replacement
        for old, new in zip(op.results, values, strict=True):
            _carry_type(old, new, rule_name)
        used = op.inputs + op.captures()
        inserted = [inner for new_op in op.replace_with(replacement) for inner in new_op.walk()]
        # New ops go first, so that their constants fold before the next rule looks at them.
        self.queued.update(inserted)
        self.queue.extendleft(reversed(inserted))
        self.wake(users)
        self.wake_last_users(used + erase_if_dead([value.op for value in used if value.op]))

    def wake_last_users(self, released: list[Value]) -> None:
        """Queues the sole remaining user of each value, which is what most fusions wait for."""
        for value in released:
            if len(value.users) == 1:
                self.wake(value.users)


def _carry_type(old: Value, new: Value, rule_name: str) -> None:
    """Checks that `new` can stand for `old`, and gives a new op what was known of `old`."""
    if old.type == new.type or not (isinstance(old.type, Tensor) and isinstance(new.type, Tensor)):
        return
    before, after = old.element, new.element
    alike = before == after or (
        type(before) is type(after) and isinstance(before, Quantized | Handle)
    )
    if not alike or not shapes_agree(old.type.shape, new.type.shape):
        if old.op is not None:
            verify_types(old.op)  # A model that contradicts itself is no fault of the rule.
        raise VerificationError(
            f"the rule {rule_name} turned {old.op} from {old.type} into {new.type}"
        )
    if new.op is not None and new.op.block is None:
        new.type = refined_type(old.type, new.type)
