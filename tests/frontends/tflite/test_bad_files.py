"""A damaged file is a ModelError, or a module that can be verified and written."""

import contextlib
import os

import numpy as np
import pytest

from support.tfl_cases import CASES, ELEMENTS, Graph
from support.tflite_files import exported, floats, make, pack, unpack
from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tflite import import_tflite, import_tflite_bytes
from tensorkiln.ir import const, verify

MUTATIONS = int(os.environ.get("TENSORKILN_MUTATIONS", 30))  # Of each file.


def small():
    return exported(lambda x: tfl.Add(x, const([1.0, 2.0])), x=floats(2))


def test_missing_empty_and_foreign_files(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.tflite cannot be read"):
        import_tflite(tmp_path / "absent.tflite")
    for content in (b"", b"<html>not a model</html>"):
        (path := tmp_path / "model.tflite").write_bytes(content)
        with pytest.raises(ModelError, match=r"model\.tflite is not a valid .* identifier"):
            import_tflite(path)


def test_every_truncation_is_noticed():
    data = small()
    for size in range(len(data.rstrip(b"\0"))):
        with pytest.raises(ModelError):
            import_tflite_bytes(data[:size])


def run_itself(model, graph):
    model.operatorCodes[0] = make("OperatorCode", builtinCode=119)
    op = graph.operators[0]
    op.inputs, op.builtinOptionsType, op.builtinOptions = [0], 93, make("WhileOptions")


def write_the_state(model, graph):
    graph.operators[0].inputs, graph.tensors[2].isVariable = [0, 2], True


DAMAGE = {
    "refers to tensor 9": lambda m, g: setattr(g.operators[0], "inputs", [0, 9]),
    "refers to tensor -2": lambda m, g: setattr(g, "outputs", [-2]),
    "refers to buffer 9": lambda m, g: setattr(g.tensors[1], "buffer", 9),
    "refers to operator code 9": lambda m, g: setattr(g.operators[0], "opcodeIndex", 9),
    "refers to subgraph 9": lambda m, g: setattr(m.signatureDefs[0], "subgraphIndex", 9),
    "builtin 999 is unknown": lambda m, g: setattr(m.operatorCodes[0], "builtinCode", 999),
    "type 99 is unknown": lambda m, g: setattr(g.tensors[0], "type", 99),
    "needs 4,000,000,000,000 bytes": lambda m, g: setattr(g.tensors[1], "shape", [10**6] * 2),
    "buffer runs past": lambda m, g: m.buffers.append(make("Buffer", offset=16, size=2**40)),
    "after it is read": write_the_state,
    "nothing computes": lambda m, g: setattr(g.tensors[1], "buffer", 0),
    "in a circle": run_itself,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_the_cause_is_named(cause):
    model = unpack(small())
    DAMAGE[cause](model, model.subgraphs[0])
    with pytest.raises(ModelError, match=cause):
        import_tflite_bytes(pack(model))


def test_a_slice_with_two_ellipses_is_carried_as_it_is():
    bounds = const([0, 0]), const([1, 1]), const([1, 1])
    model = unpack(exported(lambda x: tfl.StridedSlice(x, *bounds), x=floats(2, 2, 2)))
    model.subgraphs[0].operators[0].builtinOptions.ellipsisMask = 3
    module = import_tflite_bytes(pack(model))
    assert [op.name for op in module.walk() if isinstance(op, tfl.Foreign)] == ["tfl.builtin"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutations_of_every_builtin():
    random, refused = np.random.default_rng(0), 0
    for cls, builders in CASES.items():
        graph = Graph(ELEMENTS["qi8" if isinstance(cls.quant, tfl.Weighted) else "f32"])
        original = export_tflite(graph.finish(builders[-1](graph)).module, strip=True).to_bytes()
        for _ in range(MUTATIONS):
            data = bytearray(original)
            for place in random.choice(np.flatnonzero(data), random.integers(1, 3)):
                place += random.choice([0, 0, 0, 3, -1])
                data[place % len(data)] = random.choice([0, 1, 2, 4, 255, random.integers(256)])
            try:
                module = import_tflite_bytes(bytes(data))
            except ModelError:
                refused += 1
                continue
            for step in (verify, verify_runtime_support, lambda x: export_tflite(x).to_bytes()):
                with contextlib.suppress(ModelError):
                    step(module)
    assert 0 < refused < MUTATIONS * len(CASES)
