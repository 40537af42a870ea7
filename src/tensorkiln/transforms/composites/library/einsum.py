"""An einsum is one batched matmul, between transposes and reshapes."""

from __future__ import annotations

from typing import NamedTuple

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.tf.einsum import Labels, einsum_labels
from tensorkiln.transforms.composites.library.registry import composite


class _Term(NamedTuple):
    tensor: Expr
    labels: Labels

    @property
    def is_constant(self) -> bool:
        return self.tensor.value.constant is not None

    def sizes(self, labels: Labels) -> list[Size]:
        return [self.tensor.size(self.labels.index(label)) for label in labels]

    def arranged(self, groups: list[Labels]) -> Expr:
        """Reshapes to one axis for each group of labels, of size 1 if it has none of them."""
        groups = [[label for label in group if label in self.labels] for group in groups]
        x = b.transpose(self.tensor, (self.labels.index(n) for group in groups for n in group))
        if all(len(group) == 1 for group in groups):
            return x
        return b.reshape(x, [b.product(self.sizes(group)) for group in groups])


def _each(labels: Labels) -> list[Labels]:
    return [[label] for label in labels]


@composite("Einsum")
def einsum(*values: Expr, equation: str) -> Expr:
    inputs, output = einsum_labels(equation, [x.rank for x in values])
    term, *others = map(_Term, values, inputs)
    while others:
        other = others.pop(0)
        needed = [*output, *(label for rest in others for label in rest.labels)]
        x, y = _reduced(term, needed + other.labels), _reduced(other, needed + term.labels)
        term = _contracted(x, y, list(dict.fromkeys(needed)))
    term = _reduced(term, output)
    is_first = [label not in output[:axis] for axis, label in enumerate(output)]
    result = term.arranged([[label] if first else [] for label, first in zip(output, is_first)])
    for axis, label in enumerate(output):
        if not is_first[axis]:
            result = _on_diagonal(result, output.index(label), axis)
    return result


def _on_diagonal(x: Expr, first: int, second: int) -> Expr:
    """Zeroes `x` wherever the positions along these two axes differ."""
    positions = b.arange(x.size(first))
    rows, columns = (positions[:, *[None] * (x.rank - 1 - axis)] for axis in (first, second))
    return b.where(rows == columns, x, 0)


def _reduced(term: _Term, needed: Labels) -> _Term:
    """Keeps each label once, and sums over those that are not `needed`."""
    x, labels = term
    summed = []
    for axis, label in enumerate(labels):
        if label in labels[:axis]:
            x = _on_diagonal(x, labels.index(label), axis)
        if label in labels[:axis] or label not in needed:
            summed.append(axis)
    kept = [label for axis, label in enumerate(labels) if axis not in summed]
    return _Term(b.reduce_sum(x, summed) if summed else x, kept)


def _contracted(x: _Term, y: _Term, order: Labels) -> _Term:
    """Contracts the labels that `order` lacks, and follows `order` where that costs nothing."""
    depth = [label for label in x.labels if label not in order]
    if not depth:
        labels = [label for label in order if label in x.labels + y.labels]
        return _Term(x.arranged(_each(labels)) * y.arranged(_each(labels)), labels)
    batch = [label for label in order if label in x.labels and label in y.labels]
    free = [label for label in order if (label in x.labels) != (label in y.labels)]
    # Weights go on the right, where the matmul can become a fully connected layer.
    if not y.is_constant and (x.is_constant or (free and free[-1] in x.labels)):
        x, y = y, x
        depth = [label for label in x.labels if label in depth]
    rows, columns = ([label for label in free if label in term.labels] for term in (x, y))
    # Without a batch, a matrix on the right broadcasts over all of the left's leading axes.
    row_groups = _each(rows) if rows and not batch else [rows]
    # Saves a transpose, but would conjugate too.
    is_adjoint = y.labels[-1] in depth and not (y.is_constant or y.tensor.element.is_complex)
    matrix = [columns, depth] if is_adjoint else [depth, columns]
    left = x.arranged([*_each(batch), *row_groups, depth])
    product = b.op(tf.BatchMatMulV2, left, y.arranged(_each(batch) + matrix), adj_y=is_adjoint)
    if any(len(group) != 1 for group in (*row_groups, columns)):
        sizes = [*product.sizes[: len(batch)], *x.sizes(rows), *y.sizes(columns)]
        product = b.reshape(product, sizes)
    return _Term(product, batch + rows + columns)
