"""The command line. Each command is a file with `run(argv)`, imported only when it is asked for."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from tensorkiln import __version__
from tensorkiln.errors import (
    TensorkilnError,
    TensorkilnWarning,
    UsageError,
    internal_error,
    printable,
)

COMMANDS = {
    "convert": "convert a model, and verify the result",
    "inspect": "show a model's signatures, ops, size, arithmetic and memory",
    "compare": "measure one model's errors against another, layer by layer",
    "run": "run a model on samples",
    "bench": "time a model on each engine, and op by op",
    "opt": "run passes on MLIR text",
    "generate": "write C++ for a microcontroller, or wrappers of TensorFlow's ops",
}
USAGE = "\n".join(
    [
        "usage: tensorkiln COMMAND ...    (tensorkiln COMMAND --help says more)\n",
        *(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()),
    ]
)
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. With TENSORKILN_DEBUG set, errors keep their traceback."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    try:
        if any(word.startswith("--output_file") for word in (command, *rest)):
            from tensorkiln.cli.tflite_convert import translate

            command, rest = "convert", translate(rest if command == "convert" else [command, *rest])
        if command in ("-h", "--help", "--version"):
            print(f"tensorkiln {__version__}" if command == "--version" else USAGE)
        elif command in COMMANDS:
            if argv is None:
                _prepare_process(command)
            with warnings.catch_warnings(action="always", category=TensorkilnWarning):
                warnings.showwarning = _show_warning
                importlib.import_module(f"{__name__}.{command}").run(rest)
        else:
            raise UsageError(f"there is no command '{command}'\n{USAGE}" if command else USAGE)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # The reader has seen enough, as with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if os.environ.get("TENSORKILN_DEBUG"):
            raise
        for line in f"tensorkiln: {_explain(error)}".splitlines():
            print(printable(line), file=sys.stderr)
        return error.exit_status if isinstance(error, TensorkilnError) else 1
    return 0


def _prepare_process(command: str) -> None:
    """Sets up the program's own process. A caller in Python keeps its streams and signals."""
    # Collecting takes a tenth of a short run, during imports and again at exit, and frees little.
    gc.set_threshold(0 if command == "convert" else 100_000)  # `convert` pauses it in any case.
    atexit.register(gc.freeze)
    atexit.register(_silence_litert)
    # OpenBLAS's idle workers spin for 2²⁸ cycles once NumPy loads, and slow a sibling core down.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.name == "posix" and not os.environ.get("TENSORKILN_DEBUG"):
        from tensorkiln.cli.crashes import report_crashes

        report_crashes()


def _silence_litert() -> None:
    """Drops the lines that LiteRT's buffers log once Python has ended. They have no switch."""
    if "ai_edge_litert.tensor_buffer" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    text = str(message).removeprefix("tensorkiln: ")
    print(printable(f"tensorkiln: warning: {text}"), file=sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, TensorkilnError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory for this model"
    return str(internal_error(error))
