"""ONNX's own node tests, with each input after the first as a constant."""

import re
import runpy
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import tensorkiln
from support.commands import ROOT
from tensorkiln.dialects import nn
from tensorkiln.frontends.onnx import ops  # noqa: F401
from tensorkiln.frontends.onnx.node import TRANSLATIONS
from tensorkiln.runtime.litert import LiteRT

pytestmark = pytest.mark.filterwarnings("ignore::tensorkiln.TensorkilnWarning")

TYPES = {"bool", "float16", "float32", "int8", "uint8", "int16", "uint16", "int32", "int64"}
LEFT_OUT = re.compile("_expanded|training|bernoulli|random")  # Repeats, and values by chance.
REFUSED = re.compile(
    "|".join(
        [
            r"bitshift_right_int64|not_\dd|scan_sum$|optional_.*_(input|optional_tensor)$",
            "tf_crop_and_resize|unique_.*_axis|averagepool.*count_include_pad_is_1_ceil_mode_is",
            "maxunpool_export_with_output_shape|resize_downsample_scales_.*_align_corners",
        ]
    )
)


def cases():
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    for case in every:
        (given, right), node = case.data_sets[0], case.model.graph.node[-1]
        types = {getattr(getattr(x, "dtype", None), "name", None) for x in (*given, *right)}
        is_known = node.op_type in TRANSLATIONS or nn.activation_named(node.op_type)
        if is_known and given and not (node.domain or types - TYPES or LEFT_OUT.search(case.name)):
            yield case


def check(case):
    (given, right), model = case.data_sets[0], onnx.ModelProto()
    model.CopyFrom(case.model)
    first, *others = (x.name for x in model.graph.input)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, given[1:], others))
    try:
        content = tensorkiln.convert(model, verify=False).to_bytes()
    except tensorkiln.ModelError:
        assert REFUSED.search(case.name), case.name
        return
    got = LiteRT(content)({first: given[0]})
    for output, wanted in zip(model.graph.output, map(np.asarray, right), strict=True):
        share = {"float16": 4e-3, "float32": 1e-5}.get(wanted.dtype.name, 0)
        atol = share and share * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(
            got[output.name], wanted, share and case.rtol, atol, err_msg=case.name, strict=True
        )


def test_each_case_is_right_or_known_to_be_refused(subtests):
    """Is one test, since making the cases takes seconds in each process that needs them."""
    chosen = list(cases())
    assert len(chosen) > 1000
    for case in chosen:
        with subtests.test(case.name):
            check(case)


def test_the_table_of_ops_is_current():
    tool = runpy.run_path(str(ROOT / "tools/onnx_ops_table.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written == tool["page"](), "docs/onnx.md is stale; run `python tools/onnx_ops_table.py`"
