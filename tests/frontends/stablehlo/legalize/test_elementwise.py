import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from jax.scipy import special

from support.jax_programs import cases, check, floats, ints

X, Y = floats(3, 4), floats(3, 4, seed=1)
HALVES = np.float32([-2.5, -1.5, -0.5, -0.49999997, 0, 0.49999997, 0.5, 1.5, 2.5, 8388609])
DIVIDENDS, DIVISORS = ints(7, -7, 7, -7, 5, -5, 0, 2**31 - 1), ints(2, 2, -2, -2, 0, 0, 3, -3)
BITS, AMOUNTS = ints(1, -1, 100, -100, 2**30, -(2**31), 0, 77), ints(0, 1, 31, 32, 2, -1, 5, 40)


def each(*functions):
    return lambda *xs: [function(*xs) for function in functions]


@cases(
    {
        "rounding": (each(jnp.floor, jnp.ceil, jnp.round, jnp.trunc, jnp.sign, lax.round), HALVES),
        "exponentials": (each(jnp.exp, jnp.expm1, jnp.exp2, jnp.tanh, jnp.sinh, jnp.cosh), X),
        "logarithms": (each(jnp.log, jnp.log1p, jnp.log2, jnp.sqrt, lax.rsqrt), abs(X)),
        "angles": (each(jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan), X / 4),
        "areas": (lambda x: (jnp.arcsinh(x), jnp.arccosh(x * x + 1), jnp.arctanh(x / 4)), X),
        "error functions": (lambda x: (lax.erf(x), lax.erfc(x), lax.erf_inv(x / 4)), X),
        "gamma": (each(special.gammaln, special.digamma, special.i0e, special.i1e), abs(X) + 0.5),
        "powers": (lambda x, y: (abs(x) ** y, x**3, x**-2, jnp.cbrt(x), jnp.square(x)), X, Y),
        "binary": (each(jnp.arctan2, jnp.hypot, jnp.logaddexp, jnp.fmod, jnp.mod), X, Y),
        "comparisons": (each(lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge), X.round(), Y.round()),
        "non-finite": (
            each(jnp.isnan, jnp.isinf, jnp.isfinite, jnp.nan_to_num),
            np.float32([1, np.nan, np.inf, -np.inf]),
        ),
        "clamps": (lambda x, y: (lax.clamp(-1.0, x, 0.5), jnp.clip(x, y, 1)), X, Y),
        "integer division": (
            each(lax.div, lax.rem, jnp.floor_divide, jnp.mod),
            DIVIDENDS,
            DIVISORS,
        ),
        "division by a constant": (lambda x: (x // 3, x % 3, lax.div(x, -2)), DIVIDENDS),
        "integer powers": (lambda x: (x**2, jnp.power(x, x % 3), abs(x), -x), ints(-3, 0, 2, 5)),
        "bitwise": (each(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor), BITS, AMOUNTS),
        "shifts": (
            each(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
            *(BITS, AMOUNTS),
        ),
        "unsigned": (lambda x: (x >> 3, x << 30, ~x, x + x, x * 3, x // 7), BITS.view(np.uint32)),
        "bytes": (lambda x: (x + x, x * x, x >> 1, x & 15, x > 3), ints(0, 7, 200, dtype=np.uint8)),
        "bit counts": (each(lax.population_count, lax.clz), BITS),
        "booleans": (lambda p, q: (p & q, p | q, p ^ q, ~p, p == q, p < q, p + q), X > 0, Y > 0),
        "saturating casts": (
            lambda x: [x.astype(to) for to in ("int8", "uint8", "int16", "int32", "bool")],
            np.float32([-3e9, -200.7, -0.9, 0, 1.9, 300, 7e4, 3e9, np.inf]),
        ),
        "bitcasts": (
            lambda x: [lax.bitcast_convert_type(x, to) for to in (np.int32, np.uint8)],
            X,
        ),
        "less precision": (
            lambda x: (lax.reduce_precision(x, 8, 7), lax.reduce_precision(x, 5, 10)),
            np.float32([*X.ravel(), 1e-6, 7e4, 1.00390625, 1.01171875]),
        ),
        "complex parts": (lambda x, y: (abs(z := lax.complex(x, y)), (z * z).real, z.imag), X, Y),
        "both broadcast": (lambda x, y: x[:, None, :1] * y[None, :, :] + 1, X, Y),
        "all broadcast": (lambda x: jnp.exp(jnp.broadcast_to(x[0], (2, 3, 4))) + 1, X),
        "one condition": (lambda x, y: lax.select(x[0, 0] > 0, x, y), X, Y),
        "activations": (each(nn.softplus, nn.soft_sign, nn.selu, nn.celu, nn.mish, nn.glu), X),
        "more activations": (each(nn.log_sigmoid, nn.hard_sigmoid, nn.squareplus), X),
        "random bits": (lambda seed: jax.random.uniform(jax.random.key(seed), (5,)), np.int32(7)),
    }
)
def test_agrees_with_xla(case):
    check(*case)


@cases(
    {
        "relu": (nn.relu, "relu"),
        "relu6": (nn.relu6, "relu6"),
        "leaky relu": (nn.leaky_relu, "leaky_relu"),
        "elu": (nn.elu, "elu"),
        "sigmoid": (nn.sigmoid, "logistic"),
        "silu": (nn.silu, "logistic mul"),
        "hard tanh": (lambda x: jnp.clip(x, -1, 1), "relu_n1_to_1"),
        "hard swish": (nn.hard_swish, "hard_swish"),
        "gelu by tanh": (nn.gelu, "gelu"),
        "gelu by erfc": (lambda x: nn.gelu(x, approximate=False), "gelu"),
        "gelu by erf": (lambda x: x * (lax.erf(x / np.sqrt(2)) + 1) / 2, "gelu"),
        "softmax": (nn.softmax, "softmax"),
        "log-softmax": (nn.log_softmax, "log_softmax"),
        "bias": (lambda x: x + Y[0], "add"),
    }
)
@pytest.mark.parametrize("shapes", [None, ["b, 4"]], ids=["static", "dynamic"])
def test_recovers_the_builtin(case, shapes):
    function, builtins = case
    assert check(function, 3 * X, shapes=shapes) == builtins.split()


def test_a_formula_that_only_starts_like_erfc_stays():
    check(lambda x: jnp.where(abs(x) < 1, 1 - lax.erf(x), jnp.where(x < 0, 2.0, 0.0)), X)


@pytest.mark.parametrize("half", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_computed_in_float32(half):
    weights = floats(4, 2).astype(half)
    check(lambda x: nn.softmax(x.astype(half) @ weights).astype("float32"), X, tolerance=2e-2)
