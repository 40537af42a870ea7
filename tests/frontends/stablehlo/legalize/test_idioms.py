"""What JAX and Flax spell at length comes out short, and what only looks like it stays."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from support.jax_programs import cases, check, converted, floats, ints
from tensorkiln.evaluate import Evaluator
from tensorkiln.text import parse

X, OTHER_SIZES = floats(2, 5, 4), floats(3, 3, 4)
TABLE, SCALE = floats(6, 4), floats(4)
WHOLE = ints(7, -7, 6, -6, 0, 2**31 - 1, -(2**31))
OPEN_BATCH = {"shapes": ["b, 5, 4"], "also": [[X[:1]]]}
DYNAMIC_LENGTH = {"shapes": ["b, s, 4"], "also": [[OTHER_SIZES]]}


def flax_layer_norm(x):
    mean, mean_square = x.mean(-1), jnp.square(x).mean(-1)
    variance = jnp.maximum(0, mean_square - jnp.square(mean))
    return (x - mean[..., None]) * (lax.rsqrt(variance[..., None] + 1e-5) * SCALE)


@cases({"fixed": {}, "dynamic": DYNAMIC_LENGTH})
def test_a_layer_norm_has_no_reshapes_and_gives_its_scale_to_the_next_layer(case):
    builtins = check(lambda x: flax_layer_norm(x) @ TABLE.T, X, **case)
    steps = "add fully_connected mean mean mul mul mul rsqrt sub sub"
    assert sorted(builtins) == steps.split()


def test_a_statistic_that_is_also_returned_is_computed_once():
    def centered(x):
        total = x.sum((1, 2))
        return x - jnp.tanh(total)[:, None, None], total + x[:, 0, 0]

    assert check(centered, X, **DYNAMIC_LENGTH).count("sum") == 1


def test_positions_are_looked_up_once_for_the_batch():
    def embed(x):
        positions = jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape[:2])
        return x + jnp.take(TABLE, positions, 0)

    assert check(embed, X, **OPEN_BATCH) == ["add"]
    assert not {"broadcast_to", "less"} & {*check(embed, X, **DYNAMIC_LENGTH)}


def test_repeated_indices_give_repeated_rows():
    def look_up(x):
        ids = jnp.broadcast_to(x[0, :, 0].astype("int32") * 5, x.shape[:2])
        return jnp.take(TABLE, ids, 0), jnp.take(TABLE.T, ids.T, 1, mode="clip")

    check(look_up, X, **DYNAMIC_LENGTH)


def test_an_index_from_top_k_needs_no_guard():
    builtins = check(lambda x: jnp.take_along_axis(-x, lax.top_k(x, 2)[1], -1), X, **OPEN_BATCH)
    assert sorted(builtins) == ["gather", "neg", "topk_v2"]


def test_an_index_from_a_longer_axis_keeps_its_guard():
    rising = np.sort(X, 1)
    builtins = check(lambda x: jnp.take(TABLE[:4], x.argmax(1), 0), rising)
    assert {"select_v2", "minimum"} <= {*builtins}
    assert "maximum" not in builtins


def test_slices_of_dynamic_shapes_are_no_gathers():
    def parts(x):
        return x[..., 2:], x[:, 1:] - x[:, :-1], x[:, 0]

    assert "gather" not in check(parts, X, **DYNAMIC_LENGTH)


def test_floor_division_is_one_builtin():
    assert check(lambda i: (i // 3, i % 3), WHOLE) == ["floor_div", "floor_mod"]


def test_another_rounding_of_a_quotient_stays():
    def lowered(i):
        quotient = lax.div(i, 3)
        return jnp.where(i < 0, quotient - 1, quotient)

    assert "floor_div" not in check(lowered, WHOLE)


def test_a_mask_is_not_made_a_number_to_be_compared():
    assert check(lambda p: jnp.where(p.astype("float32") > 0, 0.0, -1e9), X > 0) == ["select_v2"]
    check(lambda p: (p.astype("float32") >= 0, p.astype("int32") == 0), X > 0)


def test_jax_stretches_no_dynamic_axis():
    def masked(x, mask):
        return jnp.where(mask[..., None] > 0, x, 0)

    assert "shape" not in check(masked, X, X[..., 0], shapes=["b, 5, 4", "b, 5"])


def test_other_exporters_may_stretch_a_dynamic_axis():
    module = parse("""
    func.func @main(%x: tensor<?xf32>, %n: tensor<1xi32>) -> tensor<?xf32> {
      %y = stablehlo.dynamic_broadcast_in_dim %x, %n, dims = [0]
        : (tensor<?xf32>, tensor<1xi32>) -> tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    (result,) = Evaluator(converted(module)).call("main", [np.float32([2]), ints(3)])
    assert result.tolist() == [2, 2, 2]
