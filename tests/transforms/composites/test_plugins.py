"""A user's composites, from the plugin file to the verified model."""

import math
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from tensorkiln.cli import opt
from tensorkiln.errors import DataError, ModelError, VerificationError

MODEL = """
func.func @main(%x: tensor<?x4xf32>) -> (tensor<*xf32>, tensor<*xi32>) {
  %0:2 = "tf.Blend"(%x, %x) {share = 0.25 : f32, T = f32, N = 2}
      : (tensor<?x4xf32>, tensor<?x4xf32>) -> (tensor<*xf32>, tensor<*xi32>)
  %1 = "tf.Softplus"(%0#0) : (tensor<*xf32>) -> tensor<*xf32>
  return %1, %0#1 : tensor<*xf32>, tensor<*xi32>
}"""

BLEND = """
@composite("Blend")
def blend(x, *others, share, offset=1.0):
    y = x * share + ops.Erf(others[0])[:, ::-1] + np.arange(x.shape[1]) + offset
    return y, ops.Cast(ops.Maximum(x, 0), DstT=np.int32)
"""
X = np.linspace(-3, 3, 8, dtype="f4").reshape(2, 4)


@pytest.fixture
def convert(tmp_path):
    def with_plugin(source, model=MODEL):
        if isinstance(model, str):
            (tmp_path / "model.mlir").write_text(model)
            model = tmp_path / "model.mlir"
        imports = "import numpy as np; from tensorkiln import composite, ops"
        (tmp_path / "mine.py").write_text(imports + textwrap.dedent(source))
        result = tensorkiln.convert(model, plugins=[tmp_path / "mine.py"])
        result.save(tmp_path / "out.tflite")
        verification = result.report["verification"]
        assert verification["calls"] and not verification["unchecked"]
        return tensorkiln.load(tmp_path / "out.tflite")

    return with_plugin


def test_a_composite_gives_an_op_its_types_and_meaning(convert):
    y, counts = convert(BLEND)(input_0=X).values()
    blended = X / 4 + np.vectorize(math.erf)(X[:, ::-1]) + np.arange(4) + 1
    np.testing.assert_allclose(y, np.logaddexp(blended, 0), 1e-5)
    np.testing.assert_array_equal(counts, X.clip(0).astype(int))


def test_definitions_do_not_outlive_their_conversion(convert, tmp_path):
    convert(BLEND)
    with pytest.raises(ModelError, match=r"tf\.Blend"):
        tensorkiln.convert(tmp_path / "model.mlir")


def test_opt_takes_plugins(convert, tmp_path, capsys):
    convert(BLEND)
    opt.run(
        [str(tmp_path / "model.mlir"), "--plugin", str(tmp_path / "mine.py"), "--tfr-decompose"]
    )
    text = capsys.readouterr().out
    assert "tf.Maximum" in text and "tf.Blend" not in text


def test_redefining_a_known_op_is_verified(convert):
    with pytest.raises(VerificationError, match=r"tf\.Softplus"):
        convert(BLEND + 'composite("tf.Softplus")(lambda x: ops.Relu(x))')


def test_a_layers_name_does_not_redefine_an_op(convert):
    y, _ = convert(BLEND + 'composite("Softplus")(lambda x: -ops.Relu(x))')(input_0=X).values()
    assert (y > 0).all()


def test_a_composite_in_half_precision(convert):
    y, _ = convert(BLEND, MODEL.replace("xf32", "xf16"))(input_0=X.astype("f2")).values()
    np.testing.assert_allclose(y, convert(BLEND)(input_0=X)["output_0"], 5e-3)


def test_a_plugins_rules_run(convert):
    rule = """
        from tensorkiln.dialects import tf
        from tensorkiln.rewrite import rule

        @rule
        def not_quite(op: tf.Softplus):
            return tf.Relu(op.x)
    """
    with pytest.raises(VerificationError, match="not_quite"):
        convert(BLEND + textwrap.dedent(rule))


@pytest.mark.parametrize(
    ("parameters", "body", "message"),
    [
        ("x, y", "return x, ops.Shape(x)", "mine.py:2.*for the attributes share"),
        ("x, *, share", "return x", "takes 1 positional argument"),
        ("x, y, *, share", "return x", r"returns \[tensor<\?x4xf32>\], where the model expects"),
        ("x, y, *, share", "return 1.0", "must return a tensor"),
        ("x, y, *, share", "return ops.Sqr(x)", "mine.py:4.*no op named Sqr"),
        ("x, y, *, share", "return x if x > 0 else y", "mine.py:4.*use SelectV2"),
        ("x, y, *, share", "return x + np.ones(3)", "mine.py:4.*do not broadcast"),
        ("x, y, *, share", "return x + ops.Shape(x)[0]", "mine.py:4.*f32 and i32"),
    ],
)
def test_a_faulty_composite_is_named(convert, parameters, body, message):
    with pytest.raises(ModelError, match=message):
        convert(f'\n@composite("Blend")\ndef blend({parameters}):\n    {body}\n')


def test_a_composite_that_uses_its_own_op_is_refused(convert):
    with pytest.raises(ModelError, match="uses the op that it defines"):
        convert(BLEND + 'composite("tf.Softplus")(lambda x: ops.Softplus(x))')


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n1 / 0", "mine.py:2: .*ZeroDivisionError"),
        ("\ndef f(:", "SyntaxError.*line 2"),
        ("\n@composite\ndef f(x): pass", "with the name of the op"),
    ],
)
def test_a_faulty_plugin_is_named(convert, source, message):
    with pytest.raises(DataError, match=message):
        convert(source)


def test_a_missing_plugin_is_named():
    with pytest.raises(DataError, match=r"absent\.py: there is no such plugin"):
        tensorkiln.convert("model.mlir", plugins="absent.py")


def test_the_manuals_example_stands_for_a_custom_keras_layer(convert, tmp_path):
    import keras

    class Gate(keras.layers.Layer):
        def __init__(self, sharpness=1.0, **options):
            super().__init__(**options)
            self.sharpness = sharpness

        def build(self, shape):
            self.kernel = self.add_weight(shape=(shape[-1], shape[-1]))

        def call(self, x):
            return x * keras.ops.sigmoid(self.sharpness * (x @ self.kernel))

        def get_config(self):
            return super().get_config() | {"sharpness": self.sharpness}

    model = keras.Sequential([keras.Input([4], name="x"), Gate(3.0), keras.layers.Dense(2)])
    model.save(tmp_path / "model.keras")
    manual = (Path(__file__).parents[3] / "docs" / "composites.md").read_text()
    example = re.search(r"```python(.*?)```", manual, re.S)[1]
    (y,) = convert(example, tmp_path / "model.keras")(x=X).values()
    np.testing.assert_allclose(y, model(X), atol=1e-5)
