"""What programs and stored files rely on. Add to these lists; never take from them."""

import contextlib
import inspect
import io
import operator
import re

import pytest

import tensorkiln
from support.commands import DIGITS, MNIST
from tensorkiln.api.conversion import Conversion
from tensorkiln.api.loading import LoadedModel
from tensorkiln.api.quantization_options import QuantizationOptions
from tensorkiln.cli import main

GRAPH = "input output-tensor "
FLAGS = {
    "convert": GRAPH
    + """output to signature target no-fallback runtime-metadata runtime-version strip plugin
    allow-custom-ops no-verify report json quantize calibration calibration-method recipe io-type
    op-set image-resize image-mean image-std eval labels max-drop min-snr scheduler""",
    "inspect": GRAPH + "signature target report json",
    "compare": GRAPH + "data signature report json",
    "run": GRAPH + "data output engine threads signature",
    "bench": GRAPH + "engine threads signature json",
    "opt": "split-input-file plugin list-passes",
    "generate": "output-dir namespace category op-list",
}
PARAMETERS = {
    "convert": """model to signatures inputs output_tensors calibration target fallback
    runtime_version strip verify plugins allow_custom_ops""",
    "inspect": "model signatures inputs output_tensors target",
    "compare": "a b data signature inputs output_tensors",
    "load": "model engine threads inputs output_tensors",
    "lite.TFLiteConverter.from_saved_model": "saved_model_dir signature_keys tags",
    "lite.TFLiteConverter.from_keras_model": "model",
    "lite.TFLiteConverter.from_concrete_functions": "funcs trackable_obj",
    "lite.TFLiteConverter.from_frozen_graph": """graph_def_file input_arrays output_arrays
    input_shapes""",
}
METHODS = {
    Conversion.save: "path",
    Conversion.to_bytes: "",
    Conversion.runtime_metadata: "",
    LoadedModel.signature: "key",
    LoadedModel.batched: "max_batch_size allowed_batch_sizes timeout max_queued",
}
QUANTIZING = """quantize calibration_method recipe io_type op_set image_resize image_mean image_std
    eval labels metric max_drop min_snr executor scheduler"""

RECIPE_1 = """
version = 1
default = "float32"

[layers]
"*conv*" = "float16"
"*dense*" = "weight-only"
"""
PRECISIONS_1 = """float32 float16 dynamic weight-only weight-only-int4 int16x8 int8 int8-per-tensor
    int4"""
TARGET_1 = """
version = 1
name = "board"
description = "Every key of version 1"
extends = "nnapi"
has_host = true
rewrites = ["pad_explicitly"]
preferred_rewrites = []

[limits]
types = ["float32", "int8"]
rank = { min = 1, max = 4 }
static = true

[ops]
SOFTMAX = false
RESHAPE = true
FULLY_CONNECTED = { constant = ["filter"], weight_types = ["float32", "int8"] }
MAX_POOL_2D = { filter_height = { max = 1 }, advice = "pool less" }
CONV_2D = [{ stride_h = 1 }, { stride_h = [2, 3], padding = "VALID" }]

[custom_ops]
Mine = true

[advice]
SOFTMAX = "return logits"

[costs]
measured = "nothing"
transfer_fixed = 0
transfer_per_byte = 0
conversion = 0
quantized = 0.5
default = { fixed = 0, inputs = 0, outputs = 0 }
open_shape = 9
ops.CONV_2D = { flops = 0 }
"""


@pytest.mark.parametrize("command", FLAGS)
def test_flags_stay(command):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main([command, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", out.getvalue()))


def test_parameters_stay():
    functions = {operator.attrgetter(name)(tensorkiln): x for name, x in PARAMETERS.items()}
    for function, names in (functions | METHODS).items():
        assert set(names.split()) <= inspect.signature(function).parameters.keys(), function
    assert set(QUANTIZING.split()) <= QuantizationOptions.__annotations__.keys()


def test_a_recipe_of_version_1_opens(tmp_path):
    (path := tmp_path / "recipe.toml").write_text(RECIPE_1)
    weights = tensorkiln.convert(MNIST, recipe=path).report["quantization"]["weights"]
    assert weights.keys() == {"float16", "int8"}


@pytest.mark.parametrize("precision", PRECISIONS_1.split())
def test_the_precisions_of_version_1_stay(precision, tmp_path):
    (path := tmp_path / "recipe.toml").write_text(f'version = 1\ndefault = "{precision}"')
    report = tensorkiln.convert(MNIST, recipe=path, calibration=DIGITS, verify=False).report
    assert f'default = "{precision}"' in report["quantization"]["recipe"]


def test_a_target_of_version_1_opens(tmp_path):
    (path := tmp_path / "target.toml").write_text(TARGET_1)
    ops = tensorkiln.inspect(MNIST, target=path)["placement"]["ops"]
    advice = {op["op"]: op["advice"] for op in ops if op["cause"]}
    assert advice == {"tfl.max_pool_2d": "pool less", "tfl.softmax": "return logits"}
