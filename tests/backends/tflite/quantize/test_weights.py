"""Blockwise weights stay packed from the quantizer, or a file, to the writer."""

import numpy as np
import pytest

import tensorkiln
from support.quantization import model
from support.rules import t, w
from tensorkiln.backends.tflite.quantize.weights import WeightStore
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir.weights import PackedArray
from tensorkiln.quantize.recipe import PRECISIONS
from tensorkiln.text import parse, print_module


@pytest.fixture
def module():
    module = model("1x256", lambda x: t.FullyConnected(x, w(300, 256), w(300)))
    (layer,) = (op for op in module.walk() if isinstance(op, tfl.FullyConnected))
    WeightStore().shrink(layer, PRECISIONS["weight-only-int4"])
    return module


def test_a_weight_takes_four_and_a_half_bits_in_memory(module):
    (weights,) = (op for op in module.walk() if isinstance(op, tfl.QConst))
    element = weights.result.element
    assert 8 * (weights.value.packed.nbytes + element.scales.nbytes) == 4.5 * 300 * 256
    assert element.zero_points.strides == (0, 0)


def test_a_file_is_read_and_written_without_unpacking(module, tmp_path, monkeypatch):
    monkeypatch.delattr(PackedArray, "__array__")
    monkeypatch.delattr(PackedArray, "__len__")
    (path := tmp_path / "m.tflite").write_bytes(export_tflite(module).to_bytes())
    tensorkiln.convert(path, verify=False).save(again := tmp_path / "again.tflite")
    assert abs(again.stat().st_size - path.stat().st_size) < 200


def test_packed_and_unpacked_weights_give_the_same_file(module):
    unpacked = parse(print_module(module))
    assert all(type(array) is np.ndarray for _, array in unpacked.arrays())
    files = [export_tflite(each, strip=True).to_bytes() for each in (module, unpacked)]
    assert files[0] == files[1]
