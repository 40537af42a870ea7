import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from support.jax_programs import cases, check, floats, ints, refusal

X, TABLE = floats(4, 5, 3), floats(6, 3)
STRAY = ints(2, -1, 0, 9, 2, -8)  # Repeated, negative and out of range.
OTHER = ints(1, 4, 7, 0, 1, -2)
ALONG = ints(*[0, 4, 2, 2, 1, 3] * 4).reshape(4, 2, 3)


def windows(x, starts):
    return jax.vmap(lambda at: lax.dynamic_slice(x, (at, at + 1, 0), (2, 3, 3)))(starts)


@cases(
    {
        "rows": (lambda x, i: (x[i], jnp.take(x, i, 0), jnp.take(x, i, 0, mode="clip")), X, STRAY),
        "inner axes": (lambda x, i: (x[:, i], x[..., i.reshape(2, 3)], x[1:3, i, 0]), X, STRAY),
        "pairs": (lambda x, i, j: (x[i, j], x[i, :, j], x[:, i[:, None], j]), X, STRAY, OTHER),
        "along an axis": (lambda x, i: jnp.take_along_axis(x, i, 1), X, ALONG),
        "mapped lookup": (jax.vmap(lambda row, i: row[i], (1, 0), 1), X, STRAY[:5]),
        "windows": (windows, X, STRAY),
        "mapped windows": (
            jax.vmap(lambda row, at: lax.dynamic_slice_in_dim(row, at, 2)),
            *(X, OTHER[:4]),
        ),
        "unsigned and narrow indices": (
            lambda x, i: (x[i], x[i.astype("int8")]),
            X,
            STRAY.view("u4"),
        ),
        "booleans": (lambda x, i: x[i], X > 0, STRAY),
        "interpolation": (lambda x: jnp.interp(x, np.arange(-2.0, 3), TABLE[:5, 0]), X),
    }
)
def test_gathers_clamp(case):
    check(*case)


@cases(
    {
        "read": lambda x, i: (x[i], x[:, i], lax.dynamic_slice(x, (i, 1, i), (2, 3, 2))),
        "write": lambda x, i: lax.dynamic_update_slice(x, -x[:2, :3], (i, i - 1, 0)),
        "set": lambda x, i: (x.at[i].set(1), x.at[:, i, 1:].set(TABLE[:4, :2])),
        "combine": lambda x, i: (x.at[i].add(x[0]), x.at[i, i].max(0), x.at[:, i].mul(2)),
    }
)
def test_one_index_anywhere(case):
    check(case, X, np.int32(1), also=[[X, np.int32(at)] for at in (-2, 4, 70, -70)])


@cases(
    {
        "set": lambda x, i: x.at[i[:4]].set(TABLE[:4, None]),
        "add": lambda x, i: (x.at[i].add(1), x.at[:, i].subtract(TABLE), x.at[i, OTHER].add(TABLE)),
        "multiply": lambda x, i: x.at[i, :, 1].multiply(3),
        "extremes": lambda x, i: (x.at[i].max(0.1), x.at[..., i].min(0.1)),
        "part of a row": lambda x, i: x.at[i, 1:4].add(2),
        "constant places": lambda x, i: (x.at[1:3].set(0), x.at[::2, 1].add(i[0])),
        "clipped": lambda x, i: x.at[i].add(1, mode="clip"),
        "segments": lambda x, i: [
            how(x[0, 0, 0] * TABLE, i, 4) for how in (jax.ops.segment_sum, jax.ops.segment_max)
        ],
        "counts": lambda x, i: jnp.bincount(i, length=4),
        "flags": lambda x, i: ((x > 0).at[i].set(True), (x > 0).at[i].max(x[0] < -1)),
        "mapped": lambda x, i: jax.vmap(lambda row, at: row.at[at].add(1))(x, i[:4]),
        "mapped update": lambda x, i: jax.vmap(
            lambda row, at: lax.dynamic_update_slice_in_dim(row, TABLE[:2], at, 0)
        )(x, i[:4]),
    }
)
def test_scatters_drop_what_is_out_of_range(case):
    check(case, X, STRAY)


@cases(
    {
        "lookup": lambda x, i: (jnp.asarray(TABLE)[i], jnp.take(TABLE, i, 0)),
        "rows of a dynamic axis": lambda x, i: x[i],
        "columns": lambda x, i: (x[:, ints(2, 0)], x[:, i[0]]),
        "a place for each row": lambda x, i: jnp.take_along_axis(x, i[:, None, None], 1),
        "writes": lambda x, i: (x.at[:, 1].set(0), x.at[i].add(x), x.at[:, ints(0, 3)].add(1)),
        "moving window": lambda x, i: lax.dynamic_slice_in_dim(x, i[0] + 2, 2, 1),
    }
)
def test_with_a_dynamic_batch(case):
    check(case, X, STRAY[:4], shapes=["b, 5, 3", "b"], also=[[X[:2], OTHER[1:3]]])


def test_an_embedding_is_one_gather_of_clamped_ids():
    builtins = check(lambda ids: jnp.take(TABLE, ids, 0, mode="clip"), STRAY.reshape(2, 3))
    assert builtins == ["minimum", "maximum", "gather"]


@cases({"last axis": (-1, None), "first axis": (0, None), "dynamic": (-1, ["b"])})
def test_one_hot(case):
    axis, shapes = case
    assert check(lambda i: nn.one_hot(i, 4, axis=axis), STRAY, shapes=shapes) == ["one_hot"]


def test_a_comparison_with_other_numbers_is_no_one_hot():
    assert "one_hot" not in check(lambda i: (i[:, None] == ints(0, 2, 1)).astype("f4"), STRAY)


def test_another_body_is_refused():
    message = refusal(lambda x, i: x.at[i].apply(jnp.sin), X, STRAY)
    assert "stablehlo.scatter at " in message
    assert "its body is not an assignment" in message
