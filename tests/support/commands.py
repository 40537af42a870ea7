"""The command line, called in this process, and the example model."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

from tensorkiln.cli import main

ROOT = Path(__file__).parents[2]
MNIST = ROOT / "examples/mnist/saved_model"
DIGITS = ROOT / "examples/mnist/digits.npy"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def tensorkiln(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    assert "internal error" not in err.getvalue()
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    """What the command prints."""
    outcome = tensorkiln(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out
