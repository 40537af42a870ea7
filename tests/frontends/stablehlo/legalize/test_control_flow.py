import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support.jax_programs import cases, check, floats

X, WEIGHTS = floats(5, 3), floats(3, 3)


def cell(state, x):
    state = jnp.tanh(state @ WEIGHTS + x)
    return state, 2 * state


@cases(
    {
        "scan": lambda x: lax.scan(cell, x[0], x),
        "scan from the end": lambda x: lax.scan(cell, x[0], x, reverse=True, unroll=2),
        "nested loops": lambda x: lax.map(lambda row: lax.scan(cell, row, x)[0], x),
        "counted loop": lambda x: lax.fori_loop(0, 4, lambda i, y: y.at[i].add(y[i + 1]), x),
        "while": lambda x: lax.while_loop(lambda y: abs(y).sum() < 99, lambda y: 2 * y + x, x),
        "mapped while": jax.vmap(
            lambda x: lax.while_loop(lambda y: abs(y).sum() < 9, lambda y: 2 * y, x)
        ),
        "cond": lambda x: lax.cond(x[0, 0] > 0, jnp.sin, lambda y: y @ WEIGHTS, x),
        "cond with a constant": lambda x: lax.cond(x[0, 0] > 0, lambda: 1.0, lambda: x.sum()),
        "associative scan": lambda x: lax.associative_scan(jnp.add, x),
        "gradient": jax.grad(lambda x: jax.checkpoint(cell)(x, x)[0].max(0).sum()),
    }
)
def test_agrees_with_xla(case):
    check(case, X, also=[[-X]])


def test_switch_clamps_its_index():
    def switch(i, x):
        return lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], x)

    check(switch, np.int32(0), X, also=[[np.int32(i), X] for i in (1, 2, 7, -3)])


def test_cond_tests_its_predicate_directly():
    assert check(lambda p, x: lax.cond(p, jnp.sin, jnp.cos, x), np.True_, X) == ["if", "sin", "cos"]


def test_scan_over_a_dynamic_length_and_batch():
    def recur(steps):
        return lax.scan(cell, jnp.zeros_like(steps[0]), steps)

    check(recur, floats(4, 2, 3), shapes=["t, b, 3"], also=[[floats(1, 5, 3)]])
