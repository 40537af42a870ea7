"""The native engine as users call it, against the evaluator and LiteRT."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln
from support.commands import DIGITS, MNIST, succeed
from support.executor import assert_executes
from support.mlir import op_names, run_passes
from support.tfl_cases import CASES, ELEMENTS, Graph
from support.tflite_files import floats, function
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl, tfrt
from tensorkiln.ir import BOOL, I32, Block, Module, Region, Tensor, const
from tensorkiln.runtime import bytecode, executor, lowering, native
from tensorkiln.runtime.native.program import Program

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:tensorkiln")
X = np.arange(8, dtype=np.float32).reshape(2, 4) / 4


@pytest.fixture
def saved(tmp_path):
    def save(build, **inputs):
        path = tmp_path / "model.tflite"
        path.write_bytes(export_tflite(Module.of(function(build, **inputs))).to_bytes())
        return path

    return save


@pytest.fixture
def compiled(monkeypatch):
    """The functions that are compiled to native code."""
    seen, compile_function = [], native.compile_function
    monkeypatch.setattr(
        native, "compile_function", lambda *given: seen.append(given[0]) or compile_function(*given)
    )
    return seen


def dense(x):
    return tfl.FullyConnected(x, const(np.eye(4, dtype=np.float32)[::-1].copy()), None)


@pytest.mark.parametrize("cls", CASES, ids=lambda cls: cls.builtin)
def test_every_builtin_can_fall_back(cls, monkeypatch):
    monkeypatch.setattr(native, "supports", lambda op: False)
    accepted = [name for name, element in ELEMENTS.items() if cls.kernel.accepts(element)]
    names = [x for x in ("f32", "qi8") if x in accepted and (x == "f32" or cls.quant)]
    for name in names[: 1 if issubclass(cls, tfl.Recurrent) else 2] or accepted[:1]:
        for threads, build in enumerate(CASES[cls]):
            graph = Graph(ELEMENTS[name])
            graph.finish(build(graph))
            lowered = graph.module.clone()
            assert not lowering.without_semantics(lowered)
            lowering.lower(lowered, threads=1 + threads % 2)
            calls = 1 if cls.is_random else 2  # The evaluator repeats its first draw.
            assert_executes(graph.module, lowered, list(graph.inputs.values()), calls)


MIXED = """
!t = tensor<2x4xf32>
func.func @main(%x: !t) -> (!t, !t) {
  %0 = tfl.add %x, %x {fused_activation_function = "NONE"} : !t
  %1 = "tfl.round"(%x) : (!t) -> !t
  %2 = tfl.mul %0, %1 {fused_activation_function = "RELU"} : !t
  %3 = "tfl.sign"(%2) : (!t) -> !t
  %4 = "tfl.abs"(%0) : (!t) -> !t
  %5 = "tfl.neg"(%3) : (!t) -> !t
  return %4, %5 : !t, !t
}"""


def test_native_ops_gather_into_as_few_runs_as_can_be():
    module = run_passes(MIXED, "tfrt-outline-native-runs")
    main, *runs = module.body.block
    assert op_names(main) == ["tfl.round", "tfrt.native_call", "tfl.sign", "tfrt.native_call"]
    assert [op_names(run) for run in runs] == [["tfl.add", "tfl.mul", "tfl.abs"], ["tfl.neg"]]


@pytest.mark.parametrize("options", ["", "threads=2 tfrt-cost-threshold=1"])
def test_the_text_that_opt_prints_is_what_runs(tmp_path, options):
    source, lowered = tmp_path / "source.mlir", tmp_path / "lowered.mlir"
    source.write_text(MIXED)
    text = succeed("opt", source, f"--tf-executor-to-tfrt-pipeline={options}")
    assert ("tf_mlrt.executeop" if options else "tfrt_fallback_async.executeop") in text
    for op, meaning in (("tfl.sign", np.sign), ("tfl.log", np.log)):
        lowered.write_text(text.replace("tfl.sign", op))
        answer = tensorkiln.load(lowered)(X + 0.75)["output_1"]
        inner = 2 * (X + 0.75) * np.rint(X + 0.75)
        np.testing.assert_allclose(answer, -meaning(inner), 1e-5, 1e-6)
    with pytest.raises(tensorkiln.DataError, match=r"takes \[2,4\]"):
        tensorkiln.load(lowered)(X.T)
    with pytest.raises(tensorkiln.UsageError, match="runs on no other"):
        tensorkiln.load(lowered, engine="litert")


def test_registers_are_freed_at_their_last_use_and_used_again():
    lines = "".join(f'%{n + 1} = "tfl.round"(%{n}) : (!t) -> !t\n' for n in range(50))
    text = f"!t = tensor<f32>\nfunc.func @main(%0: !t) -> !t {{ {lines} return %50 : !t }}"
    code = bytecode.Bytecode(run_passes(text, "tf-to-mlrt"))
    main = code.functions["main"]
    assert main.register_count == 3 and code.kernel_names == ["tf_mlrt.executeop"]
    assert all(x.last_uses == (True,) and x.results != x.arguments for x in main.kernels)
    assert len({x.attributes["cost"] for x in main.kernels}) == 1


def test_a_model_that_is_one_run_is_called_directly(saved):
    model = tensorkiln.load(saved(dense, x=floats(2, 4)))
    assert isinstance(model._run, Program)
    np.testing.assert_array_equal(model(x=X)["y"], X[:, ::-1])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": X}, "takes, by keyword: x"),
        ({"x": X, "z": X}, "it was given: x, z"),
        ({"x": X.T}, r"has shape \[4,2\]"),
        ({"x": X.astype(complex)}, "holds complex128"),
        ({"x": [[1], [2, 3]]}, "the input 'x'"),
        ({"x": None}, "the input 'x'"),
    ],
)
def test_a_wrong_input_never_reaches_native_code(saved, inputs, message):
    model = tensorkiln.load(saved(dense, x=floats(2, 4)), engine="native")
    model(X)
    model._run = lambda *_: pytest.fail("it ran")
    with pytest.raises(tensorkiln.DataError, match=message):
        model(**inputs)


def test_dynamic_shapes_compile_once_on_first_use_and_the_oldest_go(saved, compiled, monkeypatch):
    monkeypatch.setattr(executor, "MAX_SPECIALIZATIONS", 2)
    model = tensorkiln.load(saved(dense, x=floats(None, 4)), engine="native")
    assert not compiled
    for rows in (1, 2, 1, 3, 1, 2):
        x = np.resize(X, (rows, 4))
        np.testing.assert_array_equal(model(x)["y"], x[:, ::-1])
    assert [each.arguments[0].shape[0] for each in compiled] == [1, 2, 3, 2]
    assert model(X[:0])["y"].shape == (0, 4)


def test_dynamic_shapes_that_do_not_fit_each_other_are_refused(saved):
    model = tensorkiln.load(saved(tfl.Add, a=floats(None, 4), b=floats(None, 4)))
    with pytest.raises(tensorkiln.DataError, match=r"shape \[2,4\], \[3,4\]"):
        model(a=X, b=np.zeros((3, 4)))


def test_a_branch_that_does_not_fit_these_shapes_fails_only_if_taken(saved):
    def negate_or_fold(test, x):
        regions = [Region(Block()), Region(Block())]
        for region, op in zip(regions, (tfl.Neg(x), tfl.Reshape(x, const([2, 4])))):
            region.block.append(tfl.Yield(op.results))
        return tfl.If(test, *regions)

    model = tensorkiln.load(saved(negate_or_fold, test=Tensor([1], BOOL), x=floats(None, 4)))
    assert model(test=[False], x=X)["y"].tolist() == X.tolist()
    assert model(test=[True], x=X[:1])["y"].tolist() == (-X[:1]).tolist()
    with pytest.raises(tensorkiln.ModelError, match=r"tfl\.reshape"):
        model(test=[False], x=X[:1])


def test_sparse_weights_run_natively():
    rows = {"dense_size": 4}
    columns = {"array_segments": np.arange(5), "array_indices": np.arange(4)[::-1].copy()}
    layout = {"traversal_order": (0, 1), "dim_metadata": (rows, columns)}
    stored = {"compressed_data": np.ones(4, np.float32), "s_param": layout}
    weights = tfl.Densify(tfl.SparseConst.build((), stored, [floats(4, 4)]).result).result
    module = Module.of(function(lambda x: tfl.FullyConnected(x, weights, None), x=floats(2, 4)))
    run = executor.Executor(module).entry("serving_default")
    assert isinstance(run, Program) and run(X)[0].tolist() == X[:, ::-1].tolist()


def test_an_index_out_of_range_names_the_file_and_the_op(saved):
    model = tensorkiln.load(saved(lambda i: tfl.Gather(const(X), i), i=Tensor([1], I32)))
    with pytest.raises(tensorkiln.ModelError, match=r"model\.tflite: tfl\.gather"):
        model([2])
    assert model([1])["y"].tolist() == X[1:].tolist()


@pytest.mark.parametrize("seed", [0, 7])
def test_random_numbers_change_from_call_to_call_and_follow_their_seed(saved, seed):
    path = saved(lambda: tfl.RandomUniform(const([8]), seed))
    model, again = tensorkiln.load(path), tensorkiln.load(path)
    first = model()["y"].tolist()
    assert model()["y"].tolist() != first
    assert (again()["y"].tolist() == first) == bool(seed)


def test_outputs_are_the_callers_own(saved):
    model = tensorkiln.load(saved(lambda x: {"x": x, "c": const(X)}, x=floats(2, 4)))
    given = X.copy()
    for output in model(given).values():
        output[...] = -1
    assert (given == X).all() and (model(given)["c"] == X).all()


def test_without_a_choice_it_is_native_if_it_can_be(saved, monkeypatch):
    path = saved(dense, x=floats(2, 4))
    assert isinstance(tensorkiln.load(path)._engine, executor.Executor)
    monkeypatch.setattr(native, "is_available", lambda: False)
    assert not isinstance(tensorkiln.load(path)._engine, executor.Executor)
    with pytest.raises(tensorkiln.UsageError, match="pip install"):
        tensorkiln.load(path, engine="native")


def test_an_op_without_semantics_is_left_to_litert(saved):
    def cube_root(x):
        return tfl.Custom.build([x], {"custom_code": "CubeRoot"}, [x.type])

    path = saved(cube_root, x=floats(2, 4))
    with pytest.raises(tensorkiln.ModelError, match=r"does not know what(?s:.*)tfl\.custom"):
        tensorkiln.load(path, engine="native")
    with pytest.raises(tensorkiln.ModelError, match="LiteRT says"):
        tensorkiln.load(path)(X)


def test_many_threads_share_a_stateless_model(compiled):
    digits, model = np.load(DIGITS), tensorkiln.load(MNIST, threads=2)
    right = tensorkiln.load(MNIST, engine="litert")(digits)["digit"]
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda n: model(digits[n % 10][None])["digit"][0], range(400))
    np.testing.assert_allclose(list(answers), np.tile(right, (40, 1)), 1e-4, 1e-6)
    assert len(compiled) == 1


def test_independent_streams_run_side_by_side(saved, monkeypatch):
    meeting = threading.Barrier(2, timeout=30)

    def compute(op, x):
        meeting.wait()
        return x

    for kind in (tfl.Round, tfl.Sign):
        monkeypatch.setattr(kind, "compute", compute)
    size = lowering.COST_THRESHOLD
    path = saved(lambda x: {"a": tfl.Round(x).result, "b": tfl.Sign(x).result}, x=floats(size))
    assert tensorkiln.load(path, threads=2)(np.ones(size))["b"].sum() == size


COUNTER = """
!t = tensor<i32>
!v = tensor<!tf_type.resource<tensor<i32>>>
"tf_saved_model.global_tensor"() {sym_name = "n", is_mutable, type = !t, value = dense<0> : !t}
    : () -> ()
func.func @main(%x: tensor<?xi32>, %n: !v {tf_saved_model.bound_input = @n}) -> !t {
  %0 = "tf.ReadVariableOp"(%n) : (!v) -> !t
  %1 = "tf.Size"(%x) : (tensor<?xi32>) -> !t
  %2 = "tf.AddV2"(%0, %1) : (!t, !t) -> !t
  "tf.AssignVariableOp"(%n, %2) : (!v, !t) -> ()
  return %2 : !t
}"""


@pytest.mark.parametrize("engine", ["native", "litert"])
def test_a_stateful_model_takes_calls_in_turn_whatever_their_shapes(tmp_path, engine):
    (tmp_path / "counter.mlir").write_text(COUNTER)
    model = tensorkiln.load(tmp_path / "counter.mlir", engine=engine)
    with ThreadPoolExecutor(8) as threads:
        counts = [*threads.map(lambda n: model([0] * (1 + n % 2))["output_0"].item(), range(400))]
    assert len(set(counts)) == 400 and max(counts) == 600
    with pytest.raises(tensorkiln.UsageError, match="change its state"):
        model.batched()


def test_a_batched_model_answers_each_caller(saved, compiled):
    model = tensorkiln.load(saved(dense, x=floats(None, 4)))
    with model.batched(max_batch_size=4, timeout=60) as batched, ThreadPoolExecutor(4) as threads:
        with pytest.raises(tensorkiln.DataError, match="has shape"):
            batched(x=X.T)
        answers = threads.map(lambda n: batched(x=X[:1] + n)["y"], range(4))
        assert [y[0, 3] for y in answers] == [0, 1, 2, 3]
    assert [each.arguments[0].shape for each in compiled] == [(4, 4)]
    with pytest.raises(tensorkiln.UsageError, match="first axis of 'x' is not dynamic"):
        tensorkiln.load(saved(dense, x=floats(2, 4))).batched()


def test_a_lowered_module_with_an_op_that_is_no_kernel_is_refused():
    module = run_passes(MIXED)
    module.attributes |= {tfrt.IS_STATEFUL: False, tfrt.VERSION_KEY: tfrt.VERSION}
    main = module.body.block.first
    main.attributes[tfrt.SOURCE_TYPE] = main.type
    with pytest.raises(tensorkiln.ModelError, match=r"tfl\.add is not a kernel"):
        executor.Executor(module).entry("serving_default")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_lowered_program_keeps_the_names_of_its_inputs_and_outputs(threads, tmp_path):
    source, lowered = tmp_path / "mnist.mlir", tmp_path / "lowered.mlir"
    succeed("convert", MNIST, "--to", "mlir", "-o", source)
    lowered.write_text(succeed("opt", source, f"--tf-executor-to-tfrt-pipeline=threads={threads}"))
    assert succeed("opt", lowered) == lowered.read_text()
    digits = np.load(DIGITS)
    found, expected = (tensorkiln.load(x)(image=digits)["digit"] for x in (lowered, MNIST))
    np.testing.assert_allclose(found, expected, atol=1e-5)
