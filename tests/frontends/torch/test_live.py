"""Modules and exported programs given in Python."""

from typing import NamedTuple

import pytest
import torch
from torch import nn

import tensorkiln
from support.pytorch import assert_same, module_of, on_litert
from tensorkiln.errors import ModelError, TensorkilnWarning, UsageError, VerificationError
from tensorkiln.frontends.torch.ops.registry import TRANSLATIONS


class Answer(NamedTuple):
    total: torch.Tensor
    scaled: torch.Tensor


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, factor, y):
        self.total += x
        return Answer(self.total + 0, y * factor)


def test_a_module_converts_and_is_left_as_it_was():
    model, x = Summing(), torch.arange(3.0)
    engine = on_litert(model, example_inputs={"y": x, "factor": 2, "x": x.numpy()})
    assert model.total.tolist() == [1, 1, 1]
    got = engine({"x": x.numpy(), "y": -x.numpy()})
    assert_same(got["total"], x + 1)
    assert_same(got["scaled"], x * -2)


def test_an_exported_program_keeps_its_dynamic_sizes():
    model, x = nn.Linear(3, 2), torch.randn(5, 3)
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (x[:2],), dynamic_shapes=shapes)
    assert_same(on_litert(program)({"input": x.numpy()})["output_0"], model(x))
    with pytest.warns(TensorkilnWarning, match="unverified against PyTorch"):
        tensorkiln.convert(program, inputs={"input": [1, 3]})


def test_a_half_precision_module_keeps_its_types():
    model, x = nn.Linear(3, 2).half(), torch.randn(5, 3).half()
    got = on_litert(model, example_inputs=x)({"input": x.numpy()})["output_0"]
    torch.testing.assert_close(torch.tensor(got), model(x), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("wrong", ["aten.tanh", "aten.acosh"], ids=["off", "NaN"])
def test_a_misread_op_fails_verification(wrong, monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "aten.sin", TRANSLATIONS[wrong])
    with pytest.raises(VerificationError, match="does not give PyTorch's answer"):
        tensorkiln.convert(module_of(lambda x: x.sin()), example_inputs=torch.arange(4) / 5)


def test_a_module_that_draws_noise_converts_with_its_values_unverified():
    x = torch.zeros(20_000)
    with pytest.warns(TensorkilnWarning, match="is random"):
        model = module_of(lambda x: (torch.rand_like(x), torch.randn_like(x)))
        engine = on_litert(model, example_inputs=(x,))
    uniform, normal = engine({"x": x.numpy()}).values()
    assert 0 <= uniform.min() < 0.01 and 0.99 < uniform.max() < 1
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.05)


def test_what_is_missing_or_misplaced_is_named():
    with pytest.raises(UsageError, match="needs example_inputs"):
        tensorkiln.convert(nn.ReLU())
    with pytest.raises(UsageError, match="example_inputs is for"):
        tensorkiln.convert("model.pt2", example_inputs=torch.ones(1))
    with pytest.raises(ModelError, match="the Dropout: it was exported in training mode"):
        tensorkiln.convert(nn.Dropout(), example_inputs=torch.ones(1))


def test_the_modules_own_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        tensorkiln.convert(module_of(lambda x: x + 1 / 0), example_inputs=torch.ones(1))
