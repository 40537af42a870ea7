"""The ways a call can fail. Each carries the command line's exit status."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class TensorkilnError(Exception):
    """A few lines that name the file or node, the cause and the way out."""

    exit_status = 1


class ModelError(TensorkilnError):
    """The model is missing, damaged, or uses something that cannot be converted."""


class DataError(TensorkilnError):
    """Samples, labels or another side file do not fit the model."""


class UsageError(TensorkilnError):
    """The options are malformed or contradict each other."""

    exit_status = 2


class VerificationError(TensorkilnError):
    """The result does not compute what its source does."""

    exit_status = 3


class InternalError(TensorkilnError):
    """A bug in tensorkiln, and no fault of the model. Its `__cause__` is the original exception."""


def internal_error(cause: Exception, where: str = "") -> InternalError:
    """Returns the error that owns up to `cause` and asks for a report."""
    return InternalError(
        f"internal error{where and f' in {where}'}: {type(cause).__name__}: {cause}\n"
        "This is a bug in tensorkiln, not a fault of your model. Please report it with the "
        "traceback, which TENSORKILN_DEBUG=1 shows on the command line."
    )


def reports_bugs(
    function: Callable[Arguments, Result], where: str = ""
) -> Callable[Arguments, Result]:
    """Wraps `function`, so that an exception which nothing expected becomes an `InternalError`."""

    @wraps(function)
    def call(*positional: Arguments.args, **named: Arguments.kwargs) -> Result:
        try:
            return function(*positional, **named)
        except (TensorkilnError, OSError, MemoryError, Warning):
            raise
        except Exception as error:
            was_entered = error.__traceback__ and error.__traceback__.tb_next
            if not was_entered or hasattr(error, "raised_by_caller"):
                raise
            raise internal_error(error, where) from error

    return call


@contextmanager
def callers_code() -> Iterator[None]:
    """Lets what a caller's own function or generator raises reach the caller unchanged."""
    try:
        yield
    except Exception as error:
        vars(error)["raised_by_caller"] = True
        raise


class TensorkilnWarning(UserWarning):
    """Something that the user should know of a result, such as what could not be verified."""


def warn(message: object) -> None:
    """Issues a `TensorkilnWarning` at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(f"tensorkiln: {message}"), TensorkilnWarning, stacklevel=level)


def printable(line: str) -> str:
    """Escapes control characters: names come from the model, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
