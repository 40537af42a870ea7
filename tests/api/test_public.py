import subprocess
import sys

import numpy as np
import pytest

import tensorkiln
from support.commands import DIGITS, MNIST
from tensorkiln.ir import OPS
from tensorkiln.runtime.executor import Executor


def test_a_conversion_is_saved_loaded_and_called(tmp_path):
    result = tensorkiln.convert(MNIST, signatures="serving_default", strip=True)
    result.save(tmp_path / "mnist.tflite")
    assert (tmp_path / "mnist.tflite").read_bytes() == result.to_bytes()
    model, digits = tensorkiln.load(tmp_path / "mnist.tflite"), np.load(DIGITS)
    assert model(image=digits)["digit"].argmax(1).tolist() == list(range(10))
    assert model(digits[7:8].astype(">f8"))["digit"].argmax() == 7


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"picture": np.zeros((1, 28, 28, 1))}, "takes, by keyword: image"),
        ({"image": np.zeros((28, 28))}, r"has shape \[28,28\], but the model takes \[\?,28,28,1\]"),
        ({"image": "seven"}, "not float32"),
    ],
)
def test_a_wrong_input_is_refused(inputs, message):
    with pytest.raises(tensorkiln.DataError, match=message):
        tensorkiln.load(MNIST)(**inputs)


def test_every_public_name_resolves():
    assert all(getattr(tensorkiln, name) for name in tensorkiln.__all__)


def test_no_import_hides_an_op():
    """`Any` is an op, and also a name that typed code imports."""
    assert not [name for name in dir(tensorkiln.ops) if f"tf.{name}" in OPS]


def test_a_conversion_imports_nothing_heavy():
    program = f"import sys, tensorkiln; tensorkiln.convert({str(MNIST)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "ai_edge_litert" in loaded
    assert not {"tensorflow", "keras", "jax", "h5py", "ml_dtypes", "llvmlite", "PIL"} & {*loaded}


def test_by_default_a_hybrid_file_rounds_its_activations_as_litert_does(tmp_path):
    tensorkiln.convert(MNIST, quantize="dynamic").save(path := tmp_path / "hybrid.tflite")
    default, litert, unrounded = (
        tensorkiln.load(path, engine=x)(np.load(DIGITS))["digit"]
        for x in (None, "litert", "reference")
    )
    np.testing.assert_allclose(default, litert, rtol=1e-5)
    assert np.median(np.abs(unrounded / litert - 1)) > 1e-3


@pytest.mark.parametrize(
    ("op", "shape", "is_native"),
    [("tanh", "?x4", True), ("tanh", "1x?", True), ("sign", "1x?", False)],
)
def test_by_default_a_dynamic_length_is_not_compiled_for_each_size(tmp_path, op, shape, is_native):
    type = f"tensor<{shape}xf32>"
    (path := tmp_path / "model.mlir").write_text(f"""func.func @main(%x: {type}) -> {type} {{
        %y = "tfl.{op}"(%x) : ({type}) -> {type}
        return %y : {type}
    }}""")
    assert isinstance(tensorkiln.load(path)._engine, Executor) == is_native


def test_by_default_a_dynamic_length_runs_even_if_it_does_not_convert(tmp_path):
    type = "tensor<1x?xcomplex<f64>>"
    (path := tmp_path / "model.mlir").write_text(f"""func.func @main(%x: {type}) -> {type} {{
        %y = "tf.Tanh"(%x) : ({type}) -> {type}
        return %y : {type}
    }}""")
    with pytest.raises(tensorkiln.ModelError):
        tensorkiln.load(path, engine="litert")
    (y,) = tensorkiln.load(path)(np.ones((1, 3))).values()
    np.testing.assert_allclose(y, np.tanh(np.ones((1, 3))))
