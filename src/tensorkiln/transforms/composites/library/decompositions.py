"""QR by Householder reflections; singular values and eigenvalues by Jacobi rotations."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.loops import for_loop, while_loop
from tensorkiln.dialects.sizes import differs, larger, smaller
from tensorkiln.transforms.composites.library.linear_algebra import (
    batch_of,
    eye,
    on_or_below_diagonal,
)
from tensorkiln.transforms.composites.library.registry import composite

_FLOAT = np.finfo(np.float32)
_MAX_SWEEPS = 40  # Convergence is quadratic, so about log₂(columns) + 3 are run.
_ORTHOGONAL = 2e-6  # A Jacobi sweep that meets no greater cosine between two columns is the last.
_SEPARATED = 1e-4  # Of the norm: the least gap between eigenvalues that is divided by.
_NEGLIGIBLE = 1e-18  # The square of a smaller dot product would underflow.


def _transposed(x: Expr) -> Expr:
    return b.move_axis(x, -1, -2)


def _dot(x: Expr, y: Expr, axis: int) -> Expr:
    return b.reduce_sum(x * y, axis, keep_dims=True)


def _sign(x: Expr) -> Expr:
    """Returns ±1, never 0."""
    return b.where(x < 0, -1, b.tensor(1, x.element))


def _normalized(matrices: Expr) -> tuple[Expr, Expr]:
    """Divides each matrix by its greatest magnitude, so that squares stay in range."""
    greatest = b.reduce_max(abs(matrices), [1, 2], keep_dims=True)
    scale = b.where(greatest > 0, greatest, 1)
    return matrices / scale, scale


def _unbatched(x: Expr, matrices: Expr) -> Expr:
    """Undoes `batch_of(matrices)` for one of its results."""
    return b.reshape(x, [*matrices.sizes[:-2], *x.sizes[1:]])


def _householder(a: Expr, width: Size) -> tuple[Expr, Expr]:
    """Returns the first `width` columns of Q, and as many rows of R, with LAPACK's signs."""
    batch, m, n = a.sizes
    count, rows = smaller(m, n), b.arange(m)[:, None]

    def reflected(x: Expr, unit: Expr) -> Expr:
        return x - unit * (_dot(unit, x, 1) * 2)

    def clear_column(k: Expr, r: Expr, normals: Expr) -> list[Expr]:
        column, _ = _normalized(b.where(rows >= k, b.gather(r, k[None], 2), 0))
        head, tail = b.gather(column, k[None], 1), b.where(rows > k, column, 0)
        below = _dot(tail, tail, 1)
        head = head + _sign(head) * b.sqrt(head * head + below)
        length = b.sqrt(b.maximum(head * head + below, 1))
        unit = b.where(below > 0, b.where(rows == k, head, tail) / length, 0)
        return [reflected(r, unit), b.where(b.arange(count) == k, unit, normals)]

    def reflect_back(k: Expr, q: Expr) -> list[Expr]:
        return [reflected(q, b.gather(normals, (count - 1 - k)[None], 2))]

    r, normals = for_loop(count, clear_column, [a, b.fill([batch, m, count], 0, a.element)])
    (q,) = for_loop(
        count, reflect_back, [b.broadcast_to(eye(m, width, a.element), [batch, m, width])]
    )
    return q, b.where(_transposed(on_or_below_diagonal(n, width)), r[:, :width], 0)


@composite("Qr")
def qr(matrices: Expr, *, full_matrices: bool) -> list[Expr]:
    a = batch_of(matrices)
    _, m, n = a.sizes
    return [_unbatched(x, matrices) for x in _householder(a, m if full_matrices else smaller(m, n))]


def _jacobi(a: Expr) -> tuple[Expr, Expr]:
    """Returns (A·V)ᵀ and Vᵀ for an orthogonal V that makes the columns of A·V orthogonal.

    This is Hestenes' one-sided method. The columns meet as in a round-robin tournament, so each
    round rotates half of them against the other half at once, and a sweep restores their order.
    """
    batch, m, n = a.sizes
    half = (n + 1) // 2
    seats, last = b.arange(2 * half), 2 * half - 1
    circle = b.where(seats < half, seats, last + half - seats)  # It is its own inverse.
    next_seats = b.gather(circle, b.where(circle == 0, 0, circle % last + 1))

    def rotate(_: Expr, rows: Expr, is_moving: Expr) -> list[Expr]:
        p, q = b.split(rows, 2, 1)
        x, y = p[..., :m], q[..., :m]
        xx, yy, xy = _dot(x, x, 2), _dot(y, y, 2), _dot(x, y, 2)
        is_needed, gap = abs(xy) > _NEGLIGIBLE, (yy - xx) * 0.5
        root = b.sqrt(gap * gap + xy * xy)
        tan = b.where(is_needed, xy * _sign(gap), 0) / b.where(is_needed, abs(gap) + root, 1)
        cos = 1 / b.sqrt(1 + tan * tan)
        rotated = b.concat([(p - tan * q) * cos, (q + tan * p) * cos], 1)
        is_skew = is_needed & (abs(xy) > b.sqrt(xx) * b.sqrt(yy) * _ORTHOGONAL)
        return [b.gather(rotated, next_seats, 1), is_moving | b.reduce_any(is_skew, [0, 1, 2])]

    identity = b.broadcast_to(eye(n, n, a.element), [batch, n, n])
    rows = b.pad(b.concat([_transposed(a), identity], 2), [(0, 0), (0, n % 2), (0, 0)])
    _, rows, _ = while_loop(
        lambda sweep, _, is_moving: is_moving & (sweep < _MAX_SWEEPS),
        lambda sweep, rows, _: [sweep + 1, *for_loop(last, rotate, [rows, b.tensor(False)])],
        [b.tensor(0), rows, b.tensor(True)],
    )
    products, v = rows[:, :n, :m], rows[:, :n, m:]
    drift = b.sqrt(_dot(v, v, 2))
    return products / drift, v / drift


def _orientation(vectors: Expr) -> Expr:
    weights = b.rsqrt(b.cast(b.arange(vectors.size(1)) + 2, vectors.element))
    return _sign(_dot(vectors, weights[:, None], 1))


def _orthonormal(columns: Expr, width: Size) -> Expr:
    """Normalizes orthogonal columns, replaces those that are zero, and adds more up to `width`."""
    q, r = _householder(columns, width)
    return q * _sign(b.reduce_sum(r * eye(width, columns.size(2), r.element), 2))[:, None]


def _thin_svd(a: Expr) -> tuple[Expr, Expr, Expr]:
    """Returns s, u and v for a batch of matrices, with arbitrary signs."""
    _, m, n = a.sizes
    if isinstance(m, int) and isinstance(n, int) and m < n:
        s, v, u = _thin_svd(_transposed(a))
        return s, u, v
    a, scale = _normalized(a)
    products, v = _jacobi(a)
    k = smaller(m, n)
    s, order = b.results(tf.TopKV2, b.sqrt(b.reduce_sum(b.square(products), 2)), k)
    products, v = (_transposed(b.gather(x, order, 1, 1)) for x in (products, v))
    return s * scale[:, 0], _orthonormal(products, k), v


@composite("Svd")
def svd(matrices: Expr, *, compute_uv: bool, full_matrices: bool) -> list[Expr]:
    s, u, v = _thin_svd(batch_of(matrices))
    if not compute_uv:
        return [_unbatched(s, matrices), *(b.fill([0], 0, s.element) for _ in "uv")]
    signs = _orientation(v)
    bases = [u * signs, v * signs]
    if full_matrices:
        bases = [
            _orthonormal(x, x.size(1)) if differs(x.size(1) - x.size(2), 0) else x for x in bases
        ]
    return [_unbatched(x, matrices) for x in (s, *bases)]


def _refined(a: Expr, v: Expr, least_gap: Expr) -> Expr:
    """Corrects eigenvectors, the rows of `v`, by one step of Ogita and Aishima's refinement.

    That removes the rounding that the rotations gathered. Vectors whose values lie closer than
    `least_gap` are only made orthogonal.
    """
    identity = eye(v.size(1), v.size(1), v.element)
    s, skew = v @ a @ _transposed(v), identity - v @ _transposed(v)
    values = _dot(s, identity, 2)
    gaps = values - _transposed(values)
    is_apart = abs(gaps) > least_gap
    residual = (s + _transposed(s)) * 0.5 + values * skew
    return v + b.where(is_apart, residual / b.where(is_apart, gaps, 1), skew * 0.5) @ v


@composite("SelfAdjointEigV2")
def symmetric_eigen(matrices: Expr, *, compute_v: bool) -> list[Expr]:
    """Takes the singular vectors of A + |A|·I, which has no negative eigenvalue."""
    a = batch_of(matrices)
    n = a.size(2)
    a, scale = _normalized(b.where(on_or_below_diagonal(n, n), a, _transposed(a)))
    norm = b.sqrt(b.reduce_sum(b.square(a), [1, 2], keep_dims=True))
    _, v = _jacobi(a + norm * eye(n, n, a.element))
    v = _refined(a, v, norm * _SEPARATED)
    negated, order = b.results(tf.TopKV2, -b.reduce_sum((v @ a) * v, 2), n)
    values, v = -negated * scale[:, 0], _transposed(b.gather(v, order, 1, 1))
    vectors = _unbatched(v * _orientation(v), matrices) if compute_v else b.fill([0], 0, a.element)
    return [_unbatched(values, matrices), vectors]


@composite("MatrixSolveLs")
def least_squares(matrix: Expr, rhs: Expr, l2_regularizer: Expr, *, fast: bool) -> Expr:
    """Solves x = V · diag(1 / (s + λ / s)) · Uᵀ · rhs. Unless `fast`, λ is 0 and a tiny s drops."""
    a = batch_of(matrix)
    s, u, v = _thin_svd(a)
    ridge = b.op(tf.DivNoNan, b.cast(l2_regularizer, s.element), s) if fast else 0
    cutoff = 0 if fast else s[:, :1] * b.cast(larger(*a.sizes[1:]), s.element) * _FLOAT.eps
    gains = b.where(s > cutoff, 1 / (s + ridge), 0)
    return _unbatched(v @ (gains[..., None] * (_transposed(u) @ batch_of(rhs))), matrix)
