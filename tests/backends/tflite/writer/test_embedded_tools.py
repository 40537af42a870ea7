"""Stripped files, which share all that they can, still suit TFLite Micro and Vela."""

import numpy as np
import pytest

from support.tfl_cases import ELEMENTS, RELU, SAME, Graph, ints
from support.tflite_files import run, unpack
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.frontends.tflite import import_tflite


@pytest.fixture(params=[False, True], ids=["named", "stripped"])
def network(request):
    g = Graph(ELEMENTS["qi8"])
    x = tfl.Conv2D(g(1, 6, 6, 2), g.weights(4, 3, 3, 2, axis=0), g.bias(4), RELU, SAME).result
    x = tfl.Add(
        x, tfl.DepthwiseConv2D(x, g.weights(1, 3, 3, 4, axis=3), padding=SAME).result
    ).result
    x = tfl.Reshape(tfl.MaxPool2D(x, 6, 6).result, ints(1, 4)).result
    g.finish(tfl.FullyConnected(x, g.weights(3, 4), g.bias(3)))
    return export_tflite(g.module, strip=request.param).to_bytes(), g.inputs


def test_tflite_micro_agrees_with_litert(network):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    data, inputs = network
    micro = runtime.Interpreter.from_bytes(data)
    micro.set_input(inputs["x0"], 0)
    micro.invoke()
    np.testing.assert_allclose(micro.get_output(0), run(data, **inputs)["y0"], atol=1)


def test_vela_compiles_it_whole_and_its_file_survives_a_round_trip(network, tmp_path):
    vela = pytest.importorskip("ethosu.vela.vela")
    (source := tmp_path / "model.tflite").write_bytes(network[0])
    assert not vela.main([str(source), "--output-dir", str(tmp_path)])
    compiled = tmp_path / "model_vela.tflite"
    file = export_tflite(import_tflite(compiled))
    assert file.op_counts == {"ethos-u": 1}

    def addresses(model):
        (entry,) = (each for each in model.metadata if each.name == b"OfflineMemoryAllocation")
        offsets, (op,) = (
            model.buffers[entry.buffer].data.view("<i4")[3:],
            model.subgraphs[0].operators,
        )
        return offsets[[*op.inputs, *op.outputs]].tolist()

    assert addresses(unpack(file.to_bytes())) == addresses(unpack(compiled.read_bytes()))
