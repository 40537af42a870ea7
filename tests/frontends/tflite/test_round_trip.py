"""Files made with LiteRT's own schema code lose nothing on their way through the IR."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.tflite_files import (
    add_buffer,
    exported,
    floats,
    interpreter,
    make,
    metadata,
    pack,
    run,
    run_seeded,
    unpack,
)
from tensorkiln import pipeline
from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.tflite import import_tflite, import_tflite_bytes
from tensorkiln.ir import const, verify
from tensorkiln.text import parse, print_module

CORPUS = sorted((Path(__file__).parents[4] / "shared/corpus/models").glob("*/*.tflite"))
X = np.arange(8, dtype=np.float32).reshape(2, 4)


def dense():
    """Tensors: x, weights, product, y."""

    def build(x):
        return tfl.Softmax(tfl.FullyConnected(x, const(np.eye(4, dtype=np.float32))).result)

    return unpack(exported(build, x=floats(2, 4)))


Y = run(pack(dense()), x=X)["y"]


def described(model):
    """Everything in a model, apart from how its tensors, buffers and codes are numbered."""

    def plain(item):
        if isinstance(item, list | np.ndarray):
            return [*map(plain, item)] or None
        return {k: plain(v) for k, v in vars(item).items()} if hasattr(item, "__dict__") else item

    def subgraph(graph):
        def tensors(indices):
            found = [graph.tensors[n] for n in ([] if indices is None else indices) if n >= 0]
            return [plain(x) | {"buffer": plain(model.buffers[x.buffer].data)} for x in found]

        def operator(op):
            wiring = {
                key: tensors(getattr(op, key)) for key in ("inputs", "outputs", "intermediates")
            }
            return plain(op) | wiring | {"opcodeIndex": plain(model.operatorCodes[op.opcodeIndex])}

        operators = [*map(operator, graph.operators)]
        return graph.name, tensors(graph.inputs), operators, tensors(graph.outputs)

    others = model.description, model.externalBuffers, model.externalBufferGroups
    entries = metadata(model) | {"min_runtime_version": "follows the ops"}
    return [*map(subgraph, model.subgraphs)], entries, [*map(plain, others)]


def through(data, *, text=False, optimize=False):
    module = import_tflite_bytes(data)
    verify(module)
    if text:
        module = parse(print_module(module, locations=True))
    if optimize:
        pipeline.run(module, pipeline.optimize_tfl())
    return export_tflite(module).to_bytes()


def set_code(model, operator, builtin, **fields):
    number = getattr(schema.BuiltinOperator, builtin)
    code = make(
        "OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), **fields
    )
    model.operatorCodes[operator.opcodeIndex] = code
    operator.builtinOptionsType, operator.builtinOptions = 0, None


def set_options(operator, table, **fields):
    second = hasattr(schema.BuiltinOptions2, table)
    union, key = (schema.BuiltinOptions2, "2") if second else (schema.BuiltinOptions, "")
    setattr(operator, f"builtinOptions{key}Type", getattr(union, table))
    setattr(operator, f"builtinOptions{key}", make(table, **fields))


def custom_op(model, graph):
    set_code(model, op := graph.operators[1], "CUSTOM", customCode=b"Mine", version=7)
    op.customOptions, op.mutatingVariableInputs, op.debugMetadataIndex = [0, 255, 3], [True], 4
    graph.tensors.append(make("Tensor", name=b"scratch", shape=[9], type=9, hasRank=True))
    op.inputs = [2, -1, 4]


def unmodelled_builtin(model, graph):
    set_code(model, op := graph.operators[1], "LSH_PROJECTION", version=2)
    set_options(op, "LSHProjectionOptions", type=2)


def undeclared_option(model, graph):
    graph.operators[0].builtinOptions.quantizedBiasType = schema.TensorType.INT64


def opaque_option(model, graph):
    graph.operators[0].builtinOptions.quantSpec, model.operatorCodes[0].version = [1, 2, 250], 5


def future_version(model, graph):
    model.operatorCodes[1].version = 9


def composite(model, graph):
    for name in (b"unused", b"decomposition"):
        model.subgraphs.append(unpack(pack(model)).subgraphs[0])
        model.subgraphs[-1].name = name
    model.operatorCodes.append(None)
    graph.operators[1].opcodeIndex = 2
    set_code(model, op := graph.operators[1], "STABLEHLO_COMPOSITE")
    fields = {"name": b"odml.x", "compositeAttributes": [1, 200], "version": 2}
    set_options(op, "StableHLOCompositeOptions", decompositionSubgraphIndex=2, **fields)


def variable(model, graph):
    graph.tensors[1].buffer, graph.tensors[1].isVariable = 0, True


def external_weights(model, graph):
    graph.tensors[1].buffer, graph.tensors[1].externalBuffer = 0, 5
    model.externalBufferGroups = [make("ExternalBufferGroup", name=b"weights.bin")]
    model.externalBuffers = [make("ExternalBuffer", id=5, offset=64, length=64)]


def sparse_weights(model, graph):
    """Blocks of 1×4, of which rows 0 and 3 have one."""
    segments, indices = (
        make("Int32Vector", values=[0, 1, 1, 1, 2]),
        make("Uint8Vector", values=[0, 0]),
    )
    csr = {"arraySegmentsType": 1, "arraySegments": segments}
    csr |= {"arrayIndicesType": 3, "arrayIndices": indices}
    levels = [
        make("DimensionMetadata", **x)
        for x in ({"denseSize": 4}, csr | {"format": 1}, {"denseSize": 4})
    ]
    fields = {"traversalOrder": [0, 1, 2], "blockMap": [1], "dimMetadata": levels}
    graph.tensors[1].sparsity = make("SparsityParameters", **fields)
    graph.tensors[1].buffer = add_buffer(model, (X + 1).tobytes())
    model.operatorCodes[0].version = 8


def intermediates(model, graph):
    quantization = make("QuantizationParameters", scale=[0.5], zeroPoint=[3])
    fields = {"shape": [0], "type": 9, "hasRank": True, "quantization": quantization}
    graph.tensors.append(make("Tensor", name=b"inner", **fields))
    graph.operators[0].intermediates = [4]


def calibrated(model, graph):
    graph.tensors[2].quantization = make("QuantizationParameters", min=[-1.5], max=[4.0])


def custom_quantization(model, graph):
    details = make("CustomQuantization", custom=[1, 2, 3])
    graph.tensors[1].quantization = make("QuantizationParameters", detailsType=1, details=details)


def open_batch(model, graph):
    for tensor in (graph.tensors[n] for n in (0, 2, 3)):
        tensor.shapeSignature = [-1, 4]


def annotations(model, graph):
    model.description, graph.name, graph.tensors[0].name = b"A model", b"graph", b"default_x:0"
    model.metadata.append(make("Metadata", name=b"notes", buffer=add_buffer(model, b"\0\xff text")))


IN_TEXT = [
    *(
        custom_op,
        unmodelled_builtin,
        undeclared_option,
        opaque_option,
        future_version,
        composite,
        variable,
    ),
    *(external_weights, intermediates, annotations),
]


def edited(edit):
    model = dense()
    edit(model, model.subgraphs[0])
    return pack(model)


@pytest.mark.parametrize(
    "edit", [*IN_TEXT, sparse_weights, calibrated, custom_quantization, open_batch]
)
@pytest.mark.parametrize("optimize", [False, True])
def test_nothing_is_lost(edit, optimize):
    data = edited(edit)
    assert described(unpack(through(data, optimize=optimize))) == described(unpack(data))


@pytest.mark.parametrize("edit", IN_TEXT)
def test_mlir_text_loses_only_inner_names(edit):
    data = edited(edit)
    models = [unpack(each) for each in (through(data, text=True), data)]
    for graph in (graph for model in models for graph in model.subgraphs):
        for tensor in graph.tensors:
            tensor.name = None
    assert described(models[0]) == described(models[1])


def test_a_sparse_constant_means_what_it_does_to_litert():
    module = import_tflite_bytes(data := edited(sparse_weights))
    assert all(op.constant is None for op in module.walk())
    actual, expected = Evaluator(module)({"x": X / 64}), run(through(data, text=True), x=X / 64)
    np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-5)


def test_the_source_s_runtime_version_stands_for_ops_that_cannot_be_dated():
    model = unpack(edited(unmodelled_builtin))
    model.metadata[0].buffer = add_buffer(model, b"2.12.0\0\0")
    module = import_tflite_bytes(pack(model))
    assert export_tflite(module).min_runtime_version == "2.12.0"
    with pytest.raises(ModelError, match=r"may need 2\.12"):
        export_tflite(module, runtime_version="2.11")


def test_a_file_without_signatures_gets_one_by_its_tensors_names():
    model = dense()
    model.signatureDefs, model.subgraphs[0].tensors[3].name = None, None
    np.testing.assert_equal(run(through(pack(model)), "serving_default", x=X), {"output_0": Y})


def test_signatures_may_share_a_subgraph():
    model = dense()
    for key, output in ((b"alias", b"y"), (b"renamed", b"z")):
        model.signatureDefs.append(each := unpack(pack(model)).signatureDefs[0])
        each.signatureKey, each.outputs[0].name = key, output
    data = through(pack(model))
    assert interpreter(data).get_signature_list() == interpreter(pack(model)).get_signature_list()
    np.testing.assert_equal(run(data, "renamed", x=X), {"z": Y})


def test_reshape_by_its_option_and_stale_shapes():
    model = unpack(exported(lambda x: tfl.Reshape(x, const([8])), x=floats(2, 4)))
    graph = model.subgraphs[0]
    graph.operators[0].inputs, graph.tensors[2].shape = [0], [1, 1]
    set_options(graph.operators[0], "ReshapeOptions", newShape=[4, -1])
    assert signatures(import_tflite_bytes(pack(model)))[0].outputs["y"].shape == (4, 2)
    np.testing.assert_equal(run(through(pack(model)), x=X), {"y": X.reshape(4, 2)})


def test_sizes_that_only_the_inputs_leave_dynamic_are_dynamic_throughout():
    model = dense()
    model.subgraphs[0].tensors[0].shapeSignature = [-1, 4]
    assert signatures(import_tflite_bytes(pack(model)))[0].outputs["y"].shape == (None, 4)


@pytest.mark.parametrize("example", [1, 2])
def test_an_example_size_after_dynamic_tensors_is_not_taken_for_fixed(example):
    model = unpack(exported(lambda x: tfl.Neg(tfl.Abs(tfl.Neg(x).result).result), x=floats(2, 4)))
    source, first, *stale = model.subgraphs[0].tensors
    for tensor in (source, first):
        tensor.shape, tensor.shapeSignature = [1, 4], [-1, 4]
    for tensor in stale:
        tensor.shape = [example, 4]
    assert signatures(import_tflite_bytes(pack(model)))[0].outputs["y"].shape == (None, 4)


def test_associated_files_stay_a_valid_zip():
    file = io.BytesIO(pack(dense()))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    data = through(file.getvalue(), text=True)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
        assert int.from_bytes(data[-6:-2], "little") == archive.start_dir  # From the file's start.
    np.testing.assert_equal(run(data, x=X), {"y": Y})
    with pytest.raises(ModelError, match="zipped onto its end"):
        import_tflite_bytes(data[:-5])


def planned(custom=False):
    """With an unused first tensor, so that all the others are renumbered."""
    model = dense()
    graph = model.subgraphs[0]
    if custom:
        set_code(model, graph.operators[1], "CUSTOM", customCode=b"ethos-u")
    graph.tensors.append(graph.tensors[0])
    graph.inputs, graph.operators[0].inputs, model.signatureDefs = [4], [4, 1, -1], None
    plan = np.array([0, 1, 5, -1, -1, 32, 64, 96], np.int32).tobytes()
    name = b"OfflineMemoryAllocation"
    model.metadata.append(make("Metadata", name=name, buffer=add_buffer(model, plan)))
    return import_tflite_bytes(pack(model))


def test_a_memory_plan_follows_its_tensors():
    plan = metadata(unpack(export_tflite(planned()).to_bytes()))["OfflineMemoryAllocation"]
    assert np.frombuffer(plan, np.int32).tolist() == [0, 1, 4, 96, -1, 32, 64]


def test_a_memory_plan_does_not_outlive_its_graph():
    modules = planned(), planned(custom=True)
    for module in modules:
        end = signatures(module)[0].function.body.block.terminator
        end.set_operands(tfl.Abs(end.inputs[0]).results)
    file = export_tflite(modules[0])
    assert "OfflineMemoryAllocation" not in metadata(unpack(file.to_bytes()))
    assert "OfflineMemoryAllocation" in file.notes[0]
    with pytest.raises(ModelError, match="'ethos-u' may rely on the addresses"):
        export_tflite(modules[1])


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
def test_published_models_answer_bit_for_bit(path):
    module = import_tflite(path)
    verify(module)
    verify_runtime_support(module)
    expected = run_seeded(path.read_bytes())
    for strip in (False, True):
        assert run_seeded(export_tflite(module, strip=strip).to_bytes()) == expected


@pytest.mark.parametrize("path", [path for path in CORPUS if path.stem == "trained_lstm"])
def test_a_fused_lstm_runs_on_the_reference_engine(path):
    module = import_tflite(path)
    ((name, input),) = signatures(module)[0].inputs.items()
    inputs = {name: np.random.default_rng(0).random(input.shape, np.float32)}
    (actual,), (expected,) = (
        Evaluator(module)(inputs).values(),
        run(path.read_bytes(), **inputs).values(),
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
