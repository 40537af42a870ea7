"""What programs and stored files rely on. Add to these lists; never take from them."""

import contextlib
import inspect
import io
import math
import operator
import re
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from support.commands import DIGITS, MNIST
from tensorkiln.api.conversion import Conversion
from tensorkiln.api.loading import LoadedModel
from tensorkiln.backends.tflite.devices.facts import FACTS
from tensorkiln.backends.tflite.devices.rewrites import REWRITES
from tensorkiln.cli import main
from tensorkiln.quantize.options import QuantizationOptions

GRAPH = "input output-tensor "
FLAGS = {
    "convert": GRAPH
    + """output to signature target no-fallback runtime-metadata runtime-version strip plugin
    allow-custom-ops no-verify report json quantize calibration calibration-method recipe io-type
    op-set image-resize image-mean image-std eval labels max-drop min-snr scheduler
    prefer max-ram tokenizer context
    max-size""",
    "inspect": GRAPH + "signature target report json",
    "compare": GRAPH + "data signature report json",
    "run": GRAPH
    + "data output engine threads signature prompt system max-tokens temperature top-p seed",
    "bench": GRAPH + "engine threads signature json",
    "opt": "split-input-file plugin list-passes",
    "generate": "output-dir namespace category op-list sample",
}
PARAMETERS = {
    "convert": """model to signatures inputs output_tensors calibration target fallback
    runtime_version strip verify plugins allow_custom_ops context""",
    "chat": "model system temperature top_p seed threads",
    "inspect": "model signatures inputs output_tensors target",
    "compare": "a b data signature inputs output_tensors",
    "load": "model engine threads inputs output_tensors",
    "lite.TFLiteConverter.from_saved_model": "saved_model_dir signature_keys tags",
    "lite.TFLiteConverter.from_keras_model": "model",
    "lite.TFLiteConverter.from_keras_model_file": """model_file input_arrays input_shapes
        output_arrays custom_objects""",
    "lite.TFLiteConverter.from_session": "sess input_tensors output_tensors",
    "lite.TFLiteConverter.experimental_from_jax": "serving_funcs inputs",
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
    eval labels metric max_drop min_snr executor scheduler prefer max_ram tokenizer max_size"""

STORED = Path(__file__).with_name("stored")
RECIPE_1 = """
version = 1
default = "float32"

[layers]
"*conv*" = "float16"
"*dense*" = "weight-only"
"""
PRECISIONS_1 = """float32 float16 dynamic weight-only weight-only-int4 int16x8 int8 int8-per-tensor
    int4 int16x8-per-tensor"""
FACTS_1 = """along_last_axis batch broadcasts constant_operand crops_result cuts_rows dilation
    follows_pad groups index_rank inference_type input_type least_rank lstm_variant op_version
    operands per_channel planes rank reduced_size reduces_channels steps stride upscaling
    weight_count widens_weights window_area window_side bias_type broadcasts_over_matrices
    covers_result mixes_types row_edges weight_scales"""
REWRITES_1 = """add_leading_axes add_zero_bias approximate_gelu axis_by_axis broadcast_by_tile
    fit_input_to_windows unfuse_activation
    broadcast_explicitly concatenate_in_stages convolve_blocks convolve_long_strides
    convolve_spread_input cumsum_by_matrix dense_by_convolution depthwise_by_convolution
    divide_by_mul divide_by_rsqrt drop_slice_masks expand_activation expand_normalization
    expand_squared_difference gather_by_matrix gather_by_slices isolate_axis join_updates
    lookup_by_gather mean_by_pool mean_by_sum merge_axes move_batches_by_transpose
    move_blocks_by_transpose multiply_rows negate_by_mul pack_by_concatenation pad_by_concatenation
    pad_explicitly pick_by_gathering pool_by_mean power_by_products resize_by_matrices
    select_by_arithmetic select_with_v1 select_with_v2 spell_as_reshape split_by_slices split_groups
    split_large_weights sqrt_by_log square_by_mul stack_depth_in_channels stride_by_slicing
    subtract_by_add sum_by_adds tile_by_concatenation unroll_loops widen_weights"""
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


def test_the_names_that_a_target_of_version_1_may_use_stay():
    assert set(FACTS_1.split()) <= set(FACTS)
    assert set(REWRITES_1.split()) <= set(REWRITES)


@pytest.mark.parametrize("name", ["tfrt-1.mlir", "mlrt-1.mlir"])
def test_a_lowered_program_of_version_1_runs(name):
    (y,) = tensorkiln.load(STORED / name)(np.float32([0.5, -2])).values()
    np.testing.assert_allclose(y, [math.erf(math.tanh(x)) for x in (0.5, -2)], rtol=1e-5)


def test_a_lowered_program_of_a_later_version_is_refused(tmp_path):
    text = (STORED / "tfrt-1.mlir").read_text().replace("version = 1", "version = 99")
    (path := tmp_path / "later.mlir").write_text(text)
    with pytest.raises(tensorkiln.ModelError, match=r"tfrt\.version is 99"):
        tensorkiln.load(path)
