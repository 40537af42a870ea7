"""Whole programs: names, weights, dynamic sizes, state, control flow and quantization."""

import collections

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers PT2E's ops.
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import tensorkiln
from support.pytorch import FORMS, assert_same, check, module_of, on_litert, saved
from tensorkiln.dialects.func import default_signature
from tensorkiln.errors import ModelError, TensorkilnWarning
from tensorkiln.frontends import import_model


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt2"


def test_names_are_forwards_arguments_and_the_results_fields(path):
    def forward(input, pair, extra, count, *, Mask):
        return {"sum": input + pair[1], "none": None, "parts": [extra["bias"] * count, Mask + 1]}

    x = torch.randn(5, 2).unbind()
    arguments = x[0].clone(), [x[1].clone(), x[2].clone()], {"bias": x[3].clone()}, 3
    saved(module_of(forward), arguments, path, kwargs={"Mask": x[4].clone()})
    signature = default_signature(import_model(path))
    assert list(signature.inputs) == ["input", "pair_0", "pair_1", "extra_bias", "Mask"]
    assert list(signature.outputs) == ["sum", "parts_0", "parts_1"]
    got = on_litert(path)({name: y.numpy() for name, y in zip(signature.inputs, x)})
    assert_same(got["sum"], x[0] + x[2])
    assert_same(got["parts_0"], x[3] * 3)


class Strided(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        whole = torch.randn(9, 4)
        self.whole, self.part = nn.Parameter(whole), nn.Parameter(whole[2:6].T)
        self.tied, self.constant = self.whole, torch.randn(4, 1)
        self.register_buffer("shift", torch.randn(1).expand(4), persistent=False)

    def forward(self, x):
        return (self.conv(x) @ self.part + self.shift) * self.constant @ self.tied.T @ self.whole


def test_weights_are_views_of_the_file_with_their_strides(path):
    model, x = Strided(), torch.randn(1, 3, 6, 6)
    saved(model, [x], path)
    assert_same(on_litert(path)({"x": x.numpy()})["output_0"], model(x))
    weights = [array for _, array in import_model(path).arrays() if array.dtype == np.float32]
    assert weights and not any(array.flags.owndata or array.flags.writeable for array in weights)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_are_computed_in_float32(dtype, path):
    class Model(nn.Linear):
        def forward(self, x):
            return (super().forward(x.to(self.weight.dtype)) * self.bias[0]).float()

    model, x = Model(8, 3).to(dtype), torch.randn(2, 8)
    saved(model, [x], path)
    assert_same(on_litert(path)({"x": x.numpy()})["output_0"], model.float()(x))


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    model = module_of(lambda x, y: (x.repeat(1, 2) + y).squeeze())
    batch, length = Dim("batch"), Dim("length", min=3, max=64)
    shapes = {"x": {0: batch, 1: length}, "y": {0: batch, 1: 2 * length}}
    example = torch.randn(2, 4), torch.randn(2, 8)
    return saved(
        model, example, tmp_path_factory.mktemp("doubled") / "m.pt2", dynamic_shapes=shapes
    )


def test_sizes_with_one_symbol_are_known_to_be_equal(doubled):
    x, y = default_signature(import_model(doubled)).inputs.values()
    assert x.dims[0] == y.dims[0] and x.dims[1] != y.dims[1]


def test_fixing_one_input_fixes_the_sizes_that_follow_from_it(doubled):
    interpreter = on_litert(doubled, inputs={"x": [1, 5]}).interpreter
    details = interpreter.get_input_details() + interpreter.get_output_details()
    assert [x["shape_signature"].tolist() for x in details] == [[1, 5], [1, 10], [1, 10]]


@pytest.mark.parametrize(
    "inputs, cause",
    [({"x": [1, 65]}, "exported for 3 to 64"), ({"x": [1, 5], "y": [1, 9]}, "sizes make it 10")],
)
def test_sizes_that_the_export_rules_out_are_refused(doubled, inputs, cause):
    with pytest.raises(ModelError, match=cause):
        tensorkiln.convert(doubled, inputs=inputs)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.ones(4, 3))
        self.register_buffer("calls", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        before = self.rows.sum(0)
        self.rows[self.calls] = x
        self.rows[-1].mul_(2)
        self.calls += 1
        return before + self.rows


@pytest.mark.parametrize("form", FORMS)
def test_changed_buffers_last_from_call_to_call(form, path):
    model = Cache()
    engine = on_litert(saved(Cache(), [torch.randn(3)], path, form))
    for x in torch.randn(3, 3):
        assert_same(engine({"x": x.numpy()})["output_0"], model(x))


@pytest.mark.parametrize("form", FORMS)
def test_a_changed_argument_is_reported(form, path):
    saved(module_of(lambda x: x.relu_() + x), [torch.randn(3)], path, form)
    with pytest.warns(TensorkilnWarning, match="forward changes 'x' in place"):
        engine = on_litert(path)
    assert engine({"x": np.float32([-1, 0, 2])})["output_0"].tolist() == [0, 0, 4]


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.layer(x).relu(), lambda x: x.sin(), [x])
        start = torch.tensor(0), y.abs() + 0.1
        steps, z = while_loop(
            lambda _, z: z.sum() < 50, lambda n, z: (n + 1, z * 2 + x.abs()), start
        )
        last, rows = scan(lambda total, row: (total + row, total * row), z[0], x)
        return y, steps, last, rows


def test_branches_and_loops(path):
    model, x = Branching().requires_grad_(False), torch.rand(2, 3)
    engine = on_litert(saved(model, [x], path))
    for each in (x, -3 * x):
        y = model.layer(each).relu() if each.sum() > 0 else each.sin()
        steps, z = 0, y.abs() + 0.1
        while z.sum() < 50:
            steps, z = steps + 1, z * 2 + each.abs()
        rows = torch.stack([z[0] * each[0], (z[0] + each[0]) * each[1]])
        got = engine({"x": each.numpy()})
        for n, right in enumerate([y, torch.tensor(steps), z[0] + each.sum(0), rows]):
            assert_same(got[f"output_{n}"], right)


def test_recurrent_layers(tmp_path, path):
    lstm = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, proj_size=3)
    layers = lstm, nn.GRU(4, 3), nn.RNN(4, 3, bias=False, nonlinearity="relu")
    layers = [layer.eval().requires_grad_(False) for layer in layers]
    cells = [kind(4, 3).requires_grad_(False) for kind in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)]
    cases = [
        lambda x: [layer(x) for layer in layers],
        lambda x: [cell(x[0]) for cell in cells],
    ]
    check(cases, {"x": torch.randn(2, 3, 4)}, tmp_path, "default")


class Quantized(nn.Module):
    """A linear layer as PT2E leaves it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randint(-127, 128, (4, 8), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(4) / 200 + 0.001)
        self.register_buffer("zeros", torch.zeros(4, dtype=torch.int64))

    def forward(self, x):
        ops = torch.ops.quantized_decomposed

        def rounded(y, *form):
            return ops.dequantize_per_tensor(ops.quantize_per_tensor(y, *form), *form)

        form = self.scales, self.zeros, 0, -127, 127, torch.int8
        weight = ops.dequantize_per_channel(self.weight, *form)
        y = nn.functional.linear(rounded(x, 0.03, 3, -128, 127, torch.int8), weight)
        return rounded(y, 0.05, 120, 0, 255, torch.uint8)


def test_quantize_and_dequantize_ops_keep_their_scales(path):
    model, x = Quantized(), torch.randn(5, 8)
    engine = on_litert(saved(model, [x], path))
    assert np.abs(engine({"x": x.numpy()})["output_0"] - model(x).numpy()).max() <= 0.0501
    details = engine.interpreter.get_tensor_details()
    scales = [x["quantization_parameters"]["scales"].tolist() for x in details]
    assert all(x in scales for x in ([np.float32(0.03)], [np.float32(0.05)], model.scales.tolist()))


def test_a_constant_mask_that_hides_no_whole_row_needs_no_guard(path):
    def counts(diagonal):
        def forward(x):
            mask = torch.ones(4, 4, dtype=torch.bool).tril(diagonal)
            return nn.functional.scaled_dot_product_attention(x, x, x, mask)

        saved(module_of(forward), [torch.randn(1, 2, 4, 8)], path)
        return collections.Counter(tensorkiln.convert(path).report["op_counts"])

    assert counts(-1) - counts(0) == {"MUL": 1}


@pytest.mark.filterwarnings("error::tensorkiln.errors.TensorkilnWarning")
def test_position_buckets_that_discard_the_log_of_zero_are_verified(path):
    def forward(x):
        steps = torch.arange(x.size(0))
        return x + torch.where(steps < 2, steps, (steps / 2).log().long() + 2)

    x = torch.randn(9)
    saved(module_of(forward), [x], path, dynamic_shapes=[{0: Dim("length")}])
    assert_same(on_litert(path)({"x": x.numpy()})["output_0"], forward(x))
