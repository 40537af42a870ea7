import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample


def conditioned(*shape):
    """Its rows are out of order, so that elimination must pivot."""
    return (sample(*shape) + 4 * np.eye(shape[-1], dtype="f4"))[..., ::-1, :]


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 3, 6, 6)])
@pytest.mark.parametrize("adjoint", [False, True])
def test_solves_and_inverts(shape, adjoint):
    def function(a, rhs):
        solutions = tf.linalg.inv(a, adjoint), tf.linalg.solve(a, rhs, adjoint)
        return solutions, tf.linalg.det(a), tf.linalg.slogdet(a)

    shapes = [[None] * (len(shape) - 2) + [shape[-1], last] for last in (shape[-1], None)]
    check(function, conditioned(*shape), sample(*shape[:-1], 2), shapes=shapes)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
def test_triangles_broadcast(lower, adjoint):
    def solve(a, rhs):
        return tf.linalg.triangular_solve(a, rhs, lower, adjoint)

    check(solve, conditioned(2, 1, 4, 4)[..., ::-1, :], sample(3, 4, 2))


def test_a_singular_matrix_has_no_volume():
    check(tf.linalg.det, np.array([[0, 1, 2], [0, 3, 4], [0, 5, 6]], "f4"))


def test_cholesky():
    root = conditioned(2, 4, 4)
    matrices = root @ root.mT
    matrices[1, 3, 3] = -1
    check(lambda a: tf.math.is_nan(tf.linalg.cholesky(a)), matrices)
    check(tf.linalg.cholesky, matrices[0])


@pytest.mark.parametrize(("size", "shapes"), [(65, None), (5, "dynamic")])
def test_large_and_dynamic_matrices_take_a_loop(size, shapes):
    def function(a):
        factor = tf.linalg.cholesky(tf.matmul(a, a, transpose_b=True))
        solution = tf.linalg.triangular_solve(factor, a)
        return tf.linalg.inv(a), tf.linalg.slogdet(a), factor, solution

    a = sample(2, size, size) / np.float32(size) + np.eye(size, dtype="f4")[::-1]
    also = [(a[:1, 1:-1, 1:-1],)] if shapes else []
    module = check(function, a, shapes=shapes, also=also)
    assert len(list(module.walk())) < 500
