"""Turns in-place ops into SSA. A write to a view is carried up to the tensor that it views, and
every other view of that tensor is then taken anew when it is next read.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.indexing import scatter_rows

Take = Callable[[Expr], Expr]  # From a tensor to its view.
PutBack = Callable[[Expr, Expr], Expr]  # From a tensor and its view's new value to its own.


class Variable:
    """A PyTorch tensor, whose value may change."""

    def __init__(self, value: Expr) -> None:
        self.value, self.root = value, self
        self.version = 0  # The number of writes to the root that `value` reflects.

    def read(self) -> Expr:
        return self.value

    def write(self, value: Expr) -> None:
        self.value = value
        self.version += 1


class View(Variable):
    def __init__(self, value: Expr, base: Variable, take: Take, put_back: PutBack | None) -> None:
        self.value, self.root, self.version = value, base.root, base.root.version
        self.base, self.take = base, take
        self.put_back = put_back or (lambda x, view: scattered(x, take, view))

    def read(self) -> Expr:
        stale: list[View] = []
        tensor: Variable = self
        while isinstance(tensor, View) and tensor.version != self.root.version:
            stale.append(tensor)
            tensor = tensor.base
        for view in reversed(stale):
            view.value, view.version = view.take(view.base.value), self.root.version
        return self.value

    def write(self, value: Expr) -> None:
        self.read()
        tensor: Variable = self
        while isinstance(tensor, View):
            tensor.value, tensor.version = value, self.root.version + 1
            value, tensor = tensor.put_back(tensor.base.value, value), tensor.base
        tensor.write(value)


def scattered(base: Expr, take: Take, value: Expr) -> Expr:
    """Writes to any view: taken of the elements' positions, it tells where each one lies."""
    places = take(b.reshape(b.arange(b.product(base.sizes)), base.sizes))
    flat, rows, updates = (b.reshape(x, [-1]) for x in (base, places, value))
    return b.reshape(scatter_rows(flat, rows, updates), base.sizes)
