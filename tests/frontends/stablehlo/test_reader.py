import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flatbuffers import flexbuffers
from jax import lax, nn

import tensorkiln
from support.jax_programs import assert_close, exported, floats, imported, on_xla
from support.mlir import op_names
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.frontends import frontend_for, import_model
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.runtime.litert import LiteRT

X, WEIGHTS = floats(2, 4), floats(4, 3)

FORMS = {
    "MLIR": lambda export: export.mlir_module().encode(),
    "StableHLO bytecode": lambda export: export.mlir_module_serialized,
    "jax.export": lambda export: export.serialize(),
}


def classify(features):
    scores = nn.softmax(nn.gelu(features @ WEIGHTS, approximate=False))
    return {"scores": scores, "best": lax.top_k(scores, 1)[1]}


def written(tmp_path, content):
    (path := tmp_path / "model").write_bytes(content)
    return path


def assert_runs_as(function, file, **inputs):
    outputs = LiteRT(file)(inputs)
    for name, right in on_xla(function, *inputs.values()).items():
        assert_close(outputs[name], right)


@pytest.mark.parametrize("kind", FORMS)
def test_each_form_is_detected_by_content_and_keeps_its_names(kind, tmp_path):
    path = written(tmp_path, FORMS[kind](exported(classify, X, shapes=["b, 4"])))
    assert frontend_for(path).name == kind
    file = tensorkiln.convert(path).to_bytes()
    builtins = ["tfl.fully_connected", "tfl.gelu", "tfl.softmax", "tfl.topk_v2"]
    assert op_names(import_tflite_bytes(file)) == builtins
    assert_runs_as(classify, file, features=floats(5, 4))


class Pair(NamedTuple):
    low: jax.Array
    high: jax.Array


@pytest.mark.parametrize(
    ("function", "inputs", "input_names", "output_names"),
    [
        (lambda x, y: x + y, (X, X), "x y", "output_0"),
        (lambda *xs: (xs[1], -xs[0]), (X, X), "xs_0 xs_1", "output_0 output_1"),
        (lambda b: Pair(b["a/b"], b["c"][0]), ({"a/b": X, "c": [X]},), "b_a_b b_c_0", "low high"),
        (lambda x: {"a b": x, "a_b": -x}, (X,), "x", "output_0 output_1"),
    ],
)
def test_names_follow_the_pytrees(function, inputs, input_names, output_names):
    (signature,) = signatures(imported(function, *inputs))
    assert (" ".join(signature.inputs), " ".join(signature.outputs)) == (input_names, output_names)


def test_a_symbolic_size_can_be_fixed(tmp_path):
    def running(x):
        return {"sums": x.cumsum(1).reshape(x.shape[0], -1) / x.shape[1]}

    path = written(tmp_path, exported(running, X, shapes=["b, t"]).mlir_module().encode())
    file = tensorkiln.convert(path, inputs={"x": (2, 4)}).to_bytes()
    assert op_names(import_tflite_bytes(file)) == ["tfl.cumsum", "tfl.mul"]
    assert_runs_as(running, file, x=X)


def test_of_several_platforms_the_first_is_taken(tmp_path):
    def scaled(x):
        return {"y": lax.platform_dependent(x, cpu=lambda x: 2 * x, default=lambda x: 3 * x)}

    export = jax.export.export(jax.jit(scaled), platforms=["cpu", "tpu"])(X)
    file = tensorkiln.convert(written(tmp_path, export.serialize())).to_bytes()
    assert_runs_as(scaled, file, x=X)


@pytest.mark.parametrize("kind", FORMS)
def test_sharding_is_dropped(kind, tmp_path):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ["data"])
    rows = jax.NamedSharding(mesh, jax.P("data"))

    def sharded(x):
        return {"y": lax.with_sharding_constraint(jnp.sin(x), rows)}

    export = jax.export.export(jax.jit(sharded, in_shardings=rows))(X)
    assert_runs_as(
        sharded, tensorkiln.convert(written(tmp_path, FORMS[kind](export))).to_bytes(), x=X
    )


def test_a_composite_means_its_decomposition(tmp_path):
    def shifted(x):
        return {"y": lax.composite(lambda x, by: x + by, "example.shift")(x, by=2.0)}

    file = tensorkiln.convert(written(tmp_path, exported(shifted, X).serialize())).to_bytes()
    assert_runs_as(shifted, file, x=X)


def test_a_returned_tuple_is_flattened(tmp_path):
    text = b"""
    func.func @main(%x: tensor<2xf32>) -> tuple<tensor<2xf32>, tensor<2xf32>> {
      %0 = stablehlo.negate %x : tensor<2xf32>
      %1 = stablehlo.tuple %x, %0 : tuple<tensor<2xf32>, tensor<2xf32>>
      %2 = stablehlo.get_tuple_element %1[1]
        : (tuple<tensor<2xf32>, tensor<2xf32>>) -> tensor<2xf32>
      %3 = stablehlo.abs %2 : tensor<2xf32>
      %4 = stablehlo.tuple %3, %0 : tuple<tensor<2xf32>, tensor<2xf32>>
      return %4 : tuple<tensor<2xf32>, tensor<2xf32>>
    }"""
    file = tensorkiln.convert(written(tmp_path, text)).to_bytes()
    outputs = LiteRT(file)({"input_0": np.float32([1, -2])})
    assert {k: v.tolist() for k, v in outputs.items()} == {"output_0": [1, 2], "output_1": [-1, 2]}


def test_only_bytecode_needs_jaxlib(tmp_path, monkeypatch):
    export = exported(classify, X)
    text, bytecode = export.mlir_module().encode(), export.mlir_module_serialized
    for name in [name for name in sys.modules if name.startswith("jax")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert tensorkiln.convert(written(tmp_path, text)).to_bytes()
    with pytest.raises(ModelError, match=r"pip install 'tensorkiln\[stablehlo\]'"):
        tensorkiln.convert(written(tmp_path, bytecode))


@pytest.mark.parametrize("kind", ["StableHLO bytecode", "jax.export"])
def test_a_file_that_is_cut_short_is_named(kind, tmp_path, capfd):
    content = FORMS[kind](exported(classify, X))
    path = written(tmp_path, content[: len(content) // 2])
    with pytest.raises(ModelError, match=r"model: .*(cannot read|not a whole)"):
        import_model(path)
    assert not capfd.readouterr().err


def test_jax2tf_in_a_saved_model(tmp_path):
    import tensorflow as tf
    from jax.experimental import jax2tf

    def dense(weights, x):
        return nn.relu(x @ weights)

    def both(x):
        return {"y": nn.softmax(dense(WEIGHTS, x))}

    model = tf.Module()
    model.weights = tf.Variable(WEIGHTS)
    first = jax2tf.convert(dense, polymorphic_shapes=[None, "b, 4"], with_gradient=False)
    second = jax2tf.convert(nn.softmax, polymorphic_shapes=["b, 3"], with_gradient=False)
    serve = tf.function(lambda x: {"y": second(first(model.weights, x))}, autograph=False)
    signature = serve.get_concrete_function(tf.TensorSpec([None, 4], name="x"))
    tf.saved_model.save(model, tmp_path, signatures=signature)
    file = tensorkiln.convert(tmp_path).to_bytes()
    assert op_names(import_tflite_bytes(file)) == ["tfl.fully_connected", "tfl.softmax"]
    assert_runs_as(both, file, x=floats(5, 4))


def _with_custom_call(tmp_path):
    def scaled(x):
        return {"y": jax.ffi.ffi_call("scale", X)(jnp.sin(x), by=np.float32(3))}

    allowed = [jax.export.DisabledSafetyCheck.custom_call("scale")]
    export = jax.export.export(jax.jit(scaled), disabled_checks=allowed)(X)
    return written(tmp_path, export.mlir_module().encode())


def test_a_plugin_defines_a_custom_call(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(
        "import tensorkiln\n@tensorkiln.composite('scale')\ndef scale(x, *, by): return x * by"
    )
    file = tensorkiln.convert(_with_custom_call(tmp_path), plugins=[plugin]).to_bytes()
    assert_runs_as(lambda x: {"y": 3 * jnp.sin(x)}, file, x=X)


def test_a_custom_call_can_stay_a_custom_op(tmp_path):
    file = tensorkiln.convert(_with_custom_call(tmp_path), allow_custom_ops=True).to_bytes()
    (custom,) = (op for op in import_tflite_bytes(file).walk() if op.name == "tfl.custom")
    assert custom.custom_code == "scale"
    assert flexbuffers.Loads(custom.custom_option) == {"by": 3}


def test_verification_keeps_to_the_constraints_between_sizes(tmp_path):
    def verification(*shapes):
        export = exported(lambda x, y: x.sum(0) * y, X, X, shapes=shapes)
        return tensorkiln.convert(written(tmp_path, export.serialize())).report["verification"]

    assert verification("b, 4", "b, 4")["calls"] > 0
    assert "break a constraint" in verification("b, 4", "b + 3, 4")["unchecked"][0]
