"""Exports functions of tensors with PyTorch, and holds their conversions to its answers."""

import inspect
import warnings

import numpy as np
import torch
from torch.utils import _pytree as trees

import tensorkiln
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends import import_model
from tensorkiln.runtime.litert import LiteRT

FORMS = ("default", "decomposed")


def saved(model, example, path, form="default", **options):
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(model, tuple(example), **options)
        torch.export.save(program.run_decompositions() if form == "decomposed" else program, path)
    return path


def module_of(function):
    """Returns a module whose `forward` has the function's parameters."""
    return type("Model", (torch.nn.Module,), {"forward": staticmethod(function)})()


def on_litert(path, **options):
    return LiteRT(tensorkiln.convert(path, **options).to_bytes())


def assert_same(got, right, label=""):
    right = right.detach().numpy()
    assert (got.shape, got.dtype) == (right.shape, right.dtype), label
    if right.dtype.kind in "fc":
        np.testing.assert_allclose(got, right, rtol=1e-4, atol=2e-5, err_msg=label)
    else:
        np.testing.assert_array_equal(got, right, err_msg=label)


class Cases(torch.nn.Module):
    """Many functions in one module, since exporting is slow. Parameters name their tensors."""

    def __init__(self, functions, tensors):
        super().__init__()
        self.functions = {f"line{f.__code__.co_firstlineno}": f for f in functions}
        assert len(self.functions) == len(functions)
        wanted = {name for f in functions for name in inspect.signature(f).parameters}
        self.names = [name for name in tensors if name in wanted]

    def forward(self, *tensors):
        given, results = dict(zip(self.names, tensors)), {}
        for label, function in self.functions.items():
            returned = function(*(given[x] for x in inspect.signature(function).parameters))
            results |= {f"{label}_{n}": y for n, y in enumerate(trees.tree_leaves(returned))}
        return results


def check(functions, tensors, folder, form, resized=None):
    """The imported graph and the written file must both give PyTorch's answers.

    With `resized`, the axes on which its tensors differ are dynamic, and it is what is run.
    """
    model = Cases(functions, tensors)
    example, fed = ([each[name] for name in model.names] for each in (tensors, resized or tensors))
    shapes = torch.export.ShapesCollection()
    for x, y in zip(example, fed):
        shapes[x] = {n: torch.export.Dim.DYNAMIC for n in range(x.ndim) if x.size(n) != y.size(n)}
    path = saved(model, example, folder / "model.pt2", form, dynamic_shapes=resized and shapes)
    inputs, right = {f"tensors_{n}": x.numpy() for n, x in enumerate(fed)}, model(*fed)
    faults = []
    for engine in (Evaluator(import_model(path)), on_litert(path, verify=False)):
        got = engine(inputs)
        for label, y in right.items():
            try:
                assert_same(got[label], y, f"{label} on {type(engine).__name__}")
            except AssertionError as fault:
                faults.append(" ".join(str(fault).split())[:300])
    assert not faults, "\n".join(faults)
