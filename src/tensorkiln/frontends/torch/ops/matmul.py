"""Matrix multiplication and other contractions."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.torch.ops.arrays import broadcast_tensors
from tensorkiln.frontends.torch.ops.elementwise import add, mul, scaled
from tensorkiln.frontends.torch.ops.indexing import searchsorted
from tensorkiln.frontends.torch.ops.promotion import (
    Ints,
    axes_of,
    promoted,
)
from tensorkiln.frontends.torch.ops.reductions import vector_norm
from tensorkiln.frontends.torch.ops.registry import aten, op, require
from tensorkiln.ir import I32


def _product(x: Expr, y: Expr, transposed: bool = False) -> Expr:
    if x.rank == 1:
        return b.squeeze(_product(b.expand_dims(x, 0), y, transposed), -2)
    if x.rank == y.rank == 2:
        return b.op(tf.MatMul, x, y, transpose_b=transposed)
    return b.op(tf.BatchMatMulV2, x, y, adj_y=transposed)


@aten("matmul linalg_matmul")
def matmul(x: Expr, other: Expr) -> Expr:
    if other.rank == 1:
        return b.squeeze(_product(x, b.expand_dims(other, 1)), -1)
    return _product(x, other)


@aten("mm bmm")
def mm(x: Expr, mat2: Expr) -> Expr:
    return matmul(x, mat2)


@aten("mv")
def mv(x: Expr, vec: Expr) -> Expr:
    return matmul(x, vec)


@aten("dot")
def dot(x: Expr, tensor: Expr) -> Expr:
    return b.reduce_sum(x * tensor, 0)


@aten("outer ger")
def outer(x: Expr, vec2: Expr) -> Expr:
    return mul(x[:, None], vec2)


@aten("linear")
def linear(x: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    y = matmul(x, weight) if weight.rank == 1 else _product(x, weight, transposed=True)
    return y if bias is None else y + bias


def _accumulated(x: Expr, product: Expr, beta: float, alpha: float) -> Expr:
    """Returns alpha · product + beta · x. With a `beta` of 0, not even a NaN in `x` counts."""
    if product.element.is_integer:
        beta, alpha = int(beta), int(alpha)
    return add(scaled(product, alpha), x, beta) if beta else scaled(product, alpha)


@aten("addmm")
def addmm(x: Expr, mat1: Expr, mat2: Expr, beta: float = 1, alpha: float = 1) -> Expr:
    return _accumulated(x, matmul(mat1, mat2), beta, alpha)


@aten("addmv")
def addmv(x: Expr, mat: Expr, vec: Expr, beta: float = 1, alpha: float = 1) -> Expr:
    return _accumulated(x, matmul(mat, vec), beta, alpha)


@aten("baddbmm")
def baddbmm(x: Expr, batch1: Expr, batch2: Expr, beta: float = 1, alpha: float = 1) -> Expr:
    return _accumulated(x, matmul(batch1, batch2), beta, alpha)


@aten("_grouped_mm")
def grouped_mm(x: Expr, mat2: Expr, offs: Expr | None = None) -> Expr:
    """Row i meets the matrix of its group. Every product is computed, and the right one chosen."""
    require(x.rank == 2 and mat2.rank == 3, "of other than rows and a stack of matrices")
    assert offs is not None
    groups = searchsorted(b.cast(offs, I32), b.arange(x.size(0)), right=True)
    is_own = b.arange(mat2.size(0))[:, None, None] == groups[:, None]
    return b.reduce_sum(b.where(is_own, matmul(x, mat2), 0), 0)


@op("transformers.grouped_mm_fallback")
def experts(x: Expr, weight: Expr, offs: Expr) -> Expr:
    return grouped_mm(x, weight, offs)


@aten("bilinear")
def bilinear(x: Expr, input2: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    y = einsum("...i,oij,...j->...o", [x, weight, input2])
    return y if bias is None else y + bias


@aten("einsum")
def einsum(equation: str, tensors: Sequence[Expr], path: Ints | None = None) -> Expr:
    """Contracts from left to right. `path` suggests another order, which gives the same result."""
    left, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        result = "." * ("." in left) + "".join(
            sorted(c for c in left if c.isalpha() and left.count(c) == 1)
        )
    terms, operands = left.split(","), promoted(*tensors)
    while True:
        needed = result + "".join(terms[2:])
        kept = "".join(c for c in dict.fromkeys("".join(terms[:2])) if c in needed)
        step = f"{','.join(terms[:2])}->{kept if terms[2:] else result}".replace(".", "...")
        y = b.op(tf.Einsum, operands[:2], equation=step)
        if not terms[2:]:
            return y
        terms, operands = [kept, *terms[2:]], [y, *operands[2:]]


@aten("tensordot")
def tensordot(x: Expr, other: Expr, dims_self: Ints, dims_other: Ints) -> Expr:
    left, right = list(ascii_lowercase[: x.rank]), list(ascii_uppercase[: other.rank])
    for ours, theirs in zip(dims_self, dims_other, strict=True):
        if x.shape[ours] == 1 or other.shape[theirs] == 1:  # It broadcasts.
            x, other = b.reduce_sum(x, ours, True), b.reduce_sum(other, theirs, True)
        right[theirs] = left[ours]
    free = [c for c in left + right if (c in left) != (c in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(free)}", [x, other])


@aten("cdist _cdist_forward")
def cdist(x: Expr, x2: Expr, p: float = 2, compute_mode: int | None = None) -> Expr:
    return vector_norm(b.expand_dims(x, -2) - b.expand_dims(x2, -3), p, -1)


@aten("pdist _pdist_forward")
def pdist(x: Expr, p: float = 2) -> Expr:
    require(x.value.dim(0) <= 4096, "of over 4,096 rows")
    first, second = np.triu_indices(x.value.dim(0), 1)
    return vector_norm(b.gather(x, first) - b.gather(x, second), p, -1)


@aten("pairwise_distance")
def pairwise_distance(
    x: Expr, x2: Expr, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Expr:
    return vector_norm(x - x2 + eps, p, -1, keepdim)


@aten("cosine_similarity")
def cosine_similarity(x: Expr, x2: Expr, dim: int = 1, eps: float = 1e-8) -> Expr:
    u, v = (y / b.maximum(vector_norm(y, 2, dim, True), eps) for y in broadcast_tensors([x, x2]))
    return b.reduce_sum(u * v, axes_of(u, dim))


@aten("linalg_cross")
def cross(x: Expr, other: Expr, dim: int = -1) -> Expr:
    u, v = (b.move_axis(y, dim, -1) for y in broadcast_tensors([x, other]))
    return b.move_axis(b.op(tf.Cross, u, v), -1, dim)


@aten("linalg_inv inverse")
def inverse(x: Expr) -> Expr:
    return b.op(tf.MatrixInverse, x)


@aten("linalg_inv_ex")
def inverse_with_status(x: Expr, check_errors: bool = False) -> tuple[Expr, Expr]:
    return inverse(x), b.fill(x.sizes[:-2], 0)
