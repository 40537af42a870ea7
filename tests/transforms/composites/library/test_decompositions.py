import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample, traced
from tensorkiln.evaluate import Evaluator

linalg = tf.linalg
CASES = pytest.mark.parametrize(
    ("shape", "shapes", "full"),
    [
        ((1, 1), None, False),
        ((7, 3), None, True),
        ((2, 3, 4, 6), None, False),
        ((2, 5, 5), "dynamic", True),
    ],
)


def product(u, s, v):
    k = tf.shape(s)[-1]
    return linalg.matmul(u[..., :k] * s[..., None, :], v[..., :k], adjoint_b=True)


def gram(x):
    return linalg.matmul(x, x, adjoint_a=True)


def others(x, shapes):
    """Lower ranks, and for a dynamic shape a tall and a wide matrix."""
    degenerate = [np.zeros_like(x), np.ones_like(x)]
    return [(each,) for each in degenerate + ([x[:1, :2], x[:, :, :3]] if shapes else [])]


@CASES
def test_qr(shape, shapes, full):
    x = sample(*shape)
    also = [(np.triu(x),), (np.zeros_like(x),), *others(x, shapes)[2:]]
    check(lambda x: list(linalg.qr(x, full)), x, shapes=shapes, also=also)


@CASES
def test_svd(shape, shapes, full):
    """The vectors' signs are free, so they are held to what defines them."""

    def decompose(x):
        s, u, v = linalg.svd(x, full)
        return s, product(u, s, v), gram(u), gram(v)

    x = sample(*shape)
    check(decompose, x, shapes=shapes, also=others(x, shapes))


@pytest.mark.parametrize(("size", "shapes"), [(1, None), (7, "dynamic"), (24, None)])
def test_symmetric_eigenvalues(size, shapes):
    def decompose(x):
        values, vectors = linalg.eigh(x)
        return values, product(vectors, values, vectors), gram(vectors), linalg.eigvalsh(x)

    x = sample(2, size, size)
    opposite = np.ones((2, 1, 1), "f4") * np.eye(size, dtype="f4")[::-1]  # Its values are ±1.
    check(decompose, x, shapes=shapes, also=[(opposite,), (x * 0,)], atol=5e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_do_not_leave_the_range(scale):
    def values(x):
        return linalg.svd(x, compute_uv=False), linalg.eigvalsh(x)

    x = sample(4, 4)
    check(
        values,
        x * np.float32(scale),
        like=lambda _: [y * scale for y in values(x)],
        atol=scale * 1e-5,
    )


@pytest.mark.parametrize(("shape", "shapes"), [((9, 3), None), ((3, 5), "dynamic")])
def test_least_squares_and_pseudo_inverse(shape, shapes):
    def solve(a, rhs):
        return [
            linalg.lstsq(a, rhs, 0.1),
            linalg.lstsq(a, rhs, fast=False),
            tf.raw_ops.MatrixSolveLs(matrix=a, rhs=rhs, l2_regularizer=np.float64(0.5)),
            linalg.pinv(a),
        ]

    a, rhs = sample(*shape), sample(shape[0], 2)
    deficient = np.outer(np.arange(shape[0]), np.arange(shape[1])).astype("f4") / 4
    check(solve, a, rhs, shapes=shapes, also=[(deficient, rhs)], atol=1e-4)


def test_the_evaluator_and_the_file_pick_the_same_vectors():
    """Otherwise verification would reject a model that returns them."""

    def vectors(x):
        return (
            *linalg.svd(x, True)[1:],
            *linalg.svd(tf.transpose(x), True)[1:],
            linalg.eigh(gram(x))[1],
        )

    x = sample(6, 4)
    expected = Evaluator(traced(vectors, x))({"x0": x})
    check(vectors, x, like=lambda _: list(expected.values()), atol=1e-4)


def test_eigenvectors_keep_single_precision():
    def vectors(x):
        return abs(linalg.eigh(x)[1])

    def in_double(x):
        return tf.cast(vectors(tf.cast(x, tf.float64)), tf.float32)

    check(vectors, sample(4, 40, 40), like=in_double, rtol=0, atol=5e-6)
