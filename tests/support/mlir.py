"""Testing passes with MLIR text. A pass is named by its flag: "cse" or "inline=option=1"."""

import contextlib
import io

import numpy as np
from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

from tensorkiln import dialects, pipeline
from tensorkiln.dialects.func import Func, Return
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import BOOL, Const, Module, Quantized, verify
from tensorkiln.rewrite import PASSES
from tensorkiln.text import parse, print_module

OPEN_SIZE = 3  # What seeded inputs have where their type has `?`.

dialects.load_all()


def run_passes(text, *flags):
    """The module after the passes, verified before and after each.

    A pass may also be a function of the module.
    """
    module = parse(text)
    verify(module)
    for flag in flags:
        _run_pass(flag, module)
        verify(module)
    return module


def _run_pass(flag, module):
    if callable(flag):
        return flag(module)
    name, _, options = flag.lstrip("-").partition("=")
    if name not in PASSES:
        pipeline.load_all_passes()
    return PASSES[name].function(module, **PASSES[name].parse_options(options))


def optimized(text, *flags):
    """The text after the passes."""
    return print_module(run_passes(text, *flags))


def op_names(module):
    """In order, without the module, functions, returns and constants."""
    skipped = (Module, Func, Return, Const)
    return [op.name for op in module.walk() if not isinstance(op, skipped)]


def filecheck(output, checks):
    """Assert that the text `output` satisfies the `CHECK` lines in `checks`."""
    options, complaint = Options("<checks>"), io.StringIO()
    lines = Parser(options, io.StringIO(checks), *pattern_for_opts(options))
    with contextlib.redirect_stderr(complaint):
        status = Matcher(options, FInput("<output>", output), lines).run()
    assert status == 0, f"{complaint.getvalue()}\n{output}"


def check(text, *flags):
    """Run the passes and FileCheck the result against the comments of `text`. Returns it."""
    module = run_passes(text, *flags)
    filecheck(print_module(module), text)
    return module


def assert_unchanged(text, *flags):
    before, after = optimized(text), optimized(text, *flags)
    assert after == before, f"the passes changed\n{before}\ninto\n{after}"


def assert_same_values(text, *flags, inputs=None, rtol=1e-5, atol=1e-6, seed=0):
    """Assert that each signature computes the same after the passes. Returns the new module.

    `inputs`, a list of arrays in the order of the arguments, replaces the seeded ones.
    """
    module = run_passes(text, *flags)
    before, after = Evaluator(run_passes(text)), Evaluator(module)
    assert before.signatures, "the module has no public function"
    for key, signature in before.signatures.items():
        arrays = seeded_inputs(signature, seed) if inputs is None else inputs
        fed = dict(zip(signature.inputs, arrays, strict=True))
        for old, new in zip(before(fed, key).values(), after(fed, key).values(), strict=True):
            assert (new.dtype, new.shape) == (old.dtype, old.shape)
            if old.dtype.kind in "biuO":
                np.testing.assert_array_equal(new, old)
            else:
                np.testing.assert_allclose(new.astype(complex), old.astype(complex), rtol, atol)
    return module


def seeded_inputs(signature, seed=0):
    """Normal floats, integers from 1 to 4, and quantized values over their whole range."""
    random = np.random.default_rng(seed)
    return [_seeded(argument, random) for argument in signature.inputs.values()]


def _seeded(value, random):
    shape = [OPEN_SIZE if size is None else size for size in value.shape]
    element = value.element
    if isinstance(element, Quantized):
        array = random.integers(*element.limits, shape, endpoint=True)
    elif element is BOOL:
        array = random.integers(0, 2, shape)
    elif element.is_integer:
        array = random.integers(1, 5, shape)
    elif element.is_complex:
        array = random.standard_normal(shape) + 1j * random.standard_normal(shape)
    else:
        array = random.standard_normal(shape)
    return np.asarray(array).astype(element.dtype)
