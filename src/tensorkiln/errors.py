"""Every failure that a user can cause. Each carries the command line's exit status."""

import sys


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


def warn(message: object) -> None:
    """For the command line."""
    print(printable(f"tensorkiln: warning: {message}"), file=sys.stderr)


def printable(line: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
