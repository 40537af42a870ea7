"""What a file says that it needs, against old releases of LiteRT."""

import pytest

from support.commands import MNIST
from support.old_runtimes import faults_on, needs_old_runtimes, on_each_old_runtime
from support.tfl_cases import CASES, ELEMENTS, RELU, SAME, Graph, ints
from support.tflite_files import unpack
from tensorkiln import convert
from tensorkiln.backends.tflite.devices.old_runtimes import fit_to_runtime
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.quantize.releases import older_runtime_veto
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.errors import ModelError
from tensorkiln.ir import F32, I64, const
from tensorkiln.quantize.methods import method_named
from tensorkiln.quantize.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MODES = "float16", "dynamic", "weight-only", "weight-only-int4", "int8", "int16x8", "int4"
LAYERS = {
    "dense": lambda g: tfl.FullyConnected(g(2, 64), g.weights(32, 64), g.bias(32)),
    "sequence": lambda g: tfl.FullyConnected(
        g(2, 3, 64), g.weights(32, 64), g.bias(32), RELU, keep_num_dims=True
    ),
    "conv": lambda g: tfl.Conv2D(g(1, 5, 5, 16), g.weights(16, 3, 3, 16), g.bias(16)),
    "grouped": lambda g: tfl.Conv2D(g(1, 5, 5, 32), g.weights(16, 3, 3, 16), g.bias(16)),
    "depthwise": lambda g: tfl.DepthwiseConv2D(g(1, 5, 5, 48), g.weights(1, 5, 5, 48)),
    "transposed": lambda g: tfl.TransposeConv(
        ints(1, 6, 6, 16), g.weights(16, 2, 2, 16), g(1, 3, 3, 16), g.bias(16), RELU, SAME, 2, 2
    ),
}
UNVERSIONED = [
    *(lambda g, op=op: op(g(2, 1, 2, 3, 2), g(2, 1, 2)) for op in (tfl.Add, tfl.Mul, tfl.Less)),
    lambda g: tfl.BatchMatMul(g(2, 2, 2, 3, 4), g(2, 2, 2, 4, 3)),
    lambda g: tfl.Softmax(g(2, 2, 2, 3, 4)),
    lambda g: tfl.ReverseV2(g(2, 3, 4), ints(0, 1)),
    lambda g: tfl.Pad(g(2, 3), const([[1, 0], [0, 1]], I64)),
]


def built(build, element=F32):
    graph = Graph(element)
    return graph.finish(build(graph))


def claimed(release, modules):
    """Keeps the modules whose files say that `release` runs them."""
    files = {name: (export_tflite(module), g) for name, (module, g) in modules.items()}
    return {
        name: (file.to_bytes(), list(g.inputs.values()))
        for name, (file, g) in files.items()
        if parse_release(file.min_runtime_version)[:2] <= parse_release(release)[:2]
    }


def quantized(release=None):
    """Returns each layer in each mode, for `release` if one is given."""
    modules = {}
    for name, build in LAYERS.items():
        g = built(build)
        if release:
            fit_to_runtime(g.module, runtime_version=release)
        vetoes = [older_runtime_veto(release)] if release else []
        quantizer = Quantizer(g.module, method_named("min-max"), vetoes=vetoes)
        quantizer.calibrate({"main": [g.inputs]})
        modules |= {f"{name}-{mode}": (quantizer.build(Recipe(mode)).module, g) for mode in MODES}
    return modules


@needs_old_runtimes
@on_each_old_runtime
def test_a_release_runs_every_file_that_says_so(release, tmp_path):
    modules = quantized()
    firsts = [builders[0] for cls, builders in CASES.items() if not issubclass(cls, tfl.Recurrent)]
    for number, build in enumerate([*firsts, *UNVERSIONED]):
        op = build(Graph(F32))
        for name in ("f32", "qi8", "qi16") if op.quant else ("f32",):
            if op.kernel.accepts(ELEMENTS[name]) and not op.is_random:
                g = built(build, ELEMENTS[name])
                modules[f"{op.builtin}-{number}-{name}"] = g.module, g
    models = claimed(release, modules)
    assert len(models) > 200
    assert faults_on(release, models, tmp_path) == {}


@needs_old_runtimes
@on_each_old_runtime
def test_each_layer_gets_a_smaller_form_that_the_release_has(release, tmp_path):
    modules = quantized(release)
    models = claimed(release, modules)
    assert models.keys() == modules.keys()
    assert faults_on(release, models, tmp_path) == {}
    for name, (content, _) in models.items():
        plain = export_tflite(built(LAYERS[name.split("-")[0]]).module)
        stays_float = (release, name) == ("2.7", "sequence-int16x8")  # It has no such kernel.
        assert (len(content) > 0.9 * plain.size) == stays_float, name


@needs_old_runtimes
def test_a_broadcast_of_rank_5_is_rewritten_for_a_release_that_aborts_on_it(tmp_path):
    g = built(UNVERSIONED[0])
    (source := tmp_path / "source.tflite").write_bytes(export_tflite(g.module).to_bytes())
    inputs = list(g.inputs.values())
    convert(source, runtime_version="2.7").save(old := tmp_path / "old.tflite")
    models = {"plain": (source.read_bytes(), inputs), "fitted": (old.read_bytes(), inputs)}
    assert faults_on("2.7", models, tmp_path) == {"plain": "it aborts"}


def test_a_form_that_a_release_lacks_is_named():
    with pytest.raises(ModelError, match=r"REVERSE_V2 over several axes needs 2\.15"):
        export_tflite(built(UNVERSIONED[5]).module, runtime_version="2.14")


def test_reshape_has_no_empty_table_of_options_which_1_15_refuses(tmp_path):
    convert(MNIST).save(path := tmp_path / "mnist.tflite")
    model = unpack(path.read_bytes())
    codes = [code.builtinCode for code in model.operatorCodes]
    (reshape, *_) = (x for x in model.subgraphs[0].operators if codes[x.opcodeIndex] == 22)
    assert reshape.builtinOptions is None
