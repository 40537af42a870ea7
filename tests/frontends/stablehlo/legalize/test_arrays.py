import jax.numpy as jnp
import numpy as np
from jax import lax

from support.jax_programs import cases, check, floats

X, LONGER = floats(2, 3, 4), floats(5, 3, 4)


@cases(
    {
        "reshapes": lambda x: (x.reshape(4, 6), x.T, x.ravel(), x[:, None], x[0, 0, 0]),
        "slices": lambda x: (x[1:, ::2, 1:3], x[..., ::-1], x[:, -1], x[:, ::-2]),
        "joins": lambda x: (
            jnp.concatenate([x, -x], 1),
            jnp.stack([x, x], -1),
            *jnp.split(x, 2, 2),
        ),
        "repeats": lambda x: (jnp.tile(x, (2, 1, 2)), jnp.repeat(x, 2, 1), jnp.roll(x, 1, 2)),
        "flips": lambda x: (jnp.flip(x), jnp.flip(x, (0, 2)), jnp.rot90(x)),
        "broadcasts": lambda x: lax.broadcast_in_dim(x[:, :1], (2, 5, 3, 4, 2), (0, 2, 3)),
        "pad modes": lambda x: [jnp.pad(x, 1, mode) for mode in ("constant", "edge", "reflect")],
        "interior and negative padding": lambda x: lax.pad(
            x, 1.5, [(1, -1, 0), (-1, 2, 2), (0, -3, 1)]
        ),
        "computed padding value": lambda x: lax.pad(x, x[0, 0, 0], [(1, 0, 1)] * 3),
        "iotas": lambda x: (x + lax.broadcasted_iota("float32", x.shape, 1), jnp.triu(x)),
        "diagonals": lambda x: (jnp.diag(x[0, 0]), jnp.diagonal(x), jnp.trace(x)),
        "constant and unchanged results": lambda x: (x, jnp.ones((2, 2)), x, jnp.arange(3)),
        "empty": lambda x: jnp.concatenate([x[:0], x]) + x[:, :0].sum(),
        "barrier": lambda x: lax.optimization_barrier((x, 2 * x)),
        "seven axes": lambda x: x.reshape(2, 1, 3, 1, 2, 1, 2).transpose(4, 3, 2, 1, 0, 6, 5) * 2,
    }
)
def test_agrees_with_xla(case):
    check(case, X)


@cases(
    {
        "reshapes": lambda x: (x.reshape(-1, 4), x.reshape(x.shape[0], -1), x.T, x[:, None]),
        "slices": lambda x: (x[:, 1:], x[1:], x[-1], x[::2], x[::-1], x[:, 0, ::2]),
        "joins": lambda x: (jnp.concatenate([x, x]), jnp.stack([x, x], 1), *jnp.split(x, 2, 2)),
        "repeats": lambda x: (jnp.tile(x, (2, 1, 2)), jnp.repeat(x, 2, 1)),
        "fills": lambda x: (jnp.ones_like(x), jnp.arange(x.shape[0]), jnp.eye(x.shape[0])),
        "pads": lambda x: (jnp.pad(x, 1), jnp.pad(x, ((0, x.shape[0]), (0, 0), (1, 0)))),
        "interior padding": lambda x: lax.pad(x, 0.5, [(1, -1, 1), (0, 0, 0), (0, 0, 1)]),
        "sizes as numbers": lambda x: x.mean(0) * x.shape[0] + x.size // 5,
        "kept axes": lambda x: (x.mean(-1, keepdims=True), x - x.max(0)),
        "class token": lambda x: jnp.concatenate([jnp.tile(X[:1, :1], (x.shape[0], 1, 1)), x], 1),
    }
)
def test_a_dynamic_size_stays_dynamic(case):
    check(case, X, shapes=["b, 3, 4"], also=[[LONGER]])


def test_shape_arithmetic_folds_away():
    def flatten(x, y):
        return (x * y + np.float32(2)).reshape(x.shape[0], -1)

    builtins = check(flatten, X, X, shapes=["b, 3, 4"] * 2, also=[[LONGER, LONGER]])
    assert builtins == ["mul", "add", "reshape"]


@cases({"reflect": ("reflect", None), "symmetric, open": ("symmetric", ["b, 3, 4"])})
def test_mirrored_padding_is_one_builtin(case):
    mode, shapes = case
    amounts = (0, 0), (1, 2), (2, 2)
    assert check(lambda x: jnp.pad(x, amounts, mode), X, shapes=shapes) == ["mirror_pad"]


def test_other_reversed_parts_stay():
    check(lambda x: jnp.pad(x, ((0, 0), (4, 5), (0, 3)), "reflect"), X)
    assert "mirror_pad" not in check(lambda x: jnp.concatenate([x[..., 2:][..., ::-1], x], 2), X)
