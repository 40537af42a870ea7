"""Every failure that a user can cause. Each carries the command line's exit status."""

import sys
import warnings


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


class TensorkilnWarning(UserWarning):
    """Something that the user should know of a result, such as what could not be verified."""


def warn(message: object) -> None:
    """Issues a `TensorkilnWarning` at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(f"tensorkiln: {message}"), TensorkilnWarning, stacklevel=level)


def printable(line: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
