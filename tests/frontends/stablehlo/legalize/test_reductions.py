import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from support.jax_programs import cases, check, floats, ints, refusal

X = floats(3, 4, 5)
TIED = (2 * X).round() + 0  # Without −0.
WHOLE = TIED.astype(np.int32)


@cases(
    {
        "floats": (lambda x: (x.sum(), x.prod(1), x.max((0, 2)), x.min(-1, keepdims=True)), X),
        "integers": (lambda x: (x.sum(0), x.prod(1), x.max(), x.min(2)), WHOLE),
        "booleans": (lambda p: (p.all(0), p.any((1, 2)), p.sum(), p.max(1), p.argmax(1)), X > 0),
        "moments": (
            lambda x: (x.var(1), x.std(), jnp.linalg.norm(x, axis=2), nn.standardize(x)),
            X,
        ),
        "initial values": (lambda x: (x.max(1, initial=0.5), lax.reduce(x, 0.5, lax.min, [0])), X),
        "masked": (lambda x: (x.mean(1, where=x > -1), nn.softmax(x, 0), nn.logsumexp(x, 1)), X),
        "another body": (lambda x: jnp.bitwise_xor.reduce(x, (0, 2)), WHOLE),
        "the first of equals": (lambda x: (x.argmax(1), x.argmin(0), x.argmax()), TIED),
        "places of integers": (lambda x: (x.argmax(2), x.argmin(1), x[:1].argmax(0)), WHOLE),
        "sorts": (lambda x: (x.sort(), x.sort(0), x.sort(1, descending=True)), TIED),
        "stable orders": (lambda x: (x.argsort(1), x.argsort(descending=True)), TIED),
        "integer sorts": (lambda x: (x.sort(), x.argsort()), ints(3, -(2**31), 3, 2**31 - 1, 0)),
        "two keys": (lambda x, y: lax.sort((x, y, x * y), num_keys=2), WHOLE // 2, X),
        "order statistics": (lambda x: (jnp.median(x, 1), jnp.percentile(x, 30, 2)), X),
        "top k": (lambda x: lax.top_k(x, 3), TIED),
        "search": (lambda x: jnp.searchsorted(np.float32([-1, 0, 0.5, 2]), x), TIED),
        "unique and nonzero": (lambda x: (jnp.unique(x, size=6), *jnp.nonzero(x, size=9)), WHOLE),
    }
)
def test_agrees_with_xla(case):
    check(*case)


@cases(
    {
        "mean": (lambda x: x.mean((1, 2)), "mean"),
        "arg-max": (lambda x: x.argmax(1), "arg_max"),
        "arg-min": (lambda x: x.argmin(2), "arg_min"),
        "arg-max of the batch": (lambda x: x.argmax(0), "arg_max"),
        "top k": (lambda x: lax.top_k(x, 2), "topk_v2"),
        "sort": (lambda x: x.sort(), "neg topk_v2 neg"),
    }
)
def test_recovers_the_builtin(case):
    function, builtins = case
    assert check(function, X) == builtins.split()
    assert check(function, X, shapes=["b, 4, 5"], also=[[X[:2]]]) == builtins.split()


def _last_of_equals(x):
    def pick(a, b):
        keeps_a = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
        return jnp.where(keeps_a, a[0], b[0]), jnp.where(keeps_a, a[1], b[1])

    return lax.reduce((x, lax.iota("int32", len(x))), (-np.inf, 0), pick, [0])


def test_another_arg_reduction_is_refused():
    assert "is not an arg-max or arg-min" in refusal(_last_of_equals, X[0, 0])
