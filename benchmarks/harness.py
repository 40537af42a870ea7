"""What the benchmarks share: environments, whole-process measurement and tables. Linux only."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / "build/benchmarks"  # Environments and generated models, kept between runs.
TENSORKILN = Path(sys.executable).with_name("tensorkiln")

# Without compiled bytecode both sides start far slower than they do for users.
ENVIRONMENT = {
    **{k: v for k, v in os.environ.items() if not k.startswith(("PYTHONDONT", "OPENBLAS"))},
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # Resident, mapped files included.
    anonymous_mb: float  # Sampled every 5 ms.
    output: str


def measure(*command: object) -> Measurement:
    """One cold process."""
    anonymous, done = [0.0], threading.Event()

    def watch(status: Path) -> None:
        while not done.wait(0.005):
            try:
                anonymous.extend(map(float, re.findall(r"RssAnon:\s*(\d+)", status.read_text())))
            except OSError:
                return

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        child = subprocess.Popen([*map(str, command)], stdout=out, stderr=err, env=ENVIRONMENT)
        threading.Thread(target=watch, args=[Path(f"/proc/{child.pid}/status")]).start()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        done.set()
        out.seek(0)
        err.seek(0)
        if child.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{err.read()[-2000:]}")
        cpu = usage.ru_utime + usage.ru_stime
        return Measurement(seconds, cpu, usage.ru_maxrss / 1024, max(anonymous) / 1024, out.read())


def fastest(runs: int, *commands: Sequence[object]) -> list[Measurement]:
    """The fastest run of each command. They take turns, so that a slow spell hits all alike."""
    rounds = [[measure(*command) for command in commands] for _ in range(runs)]
    return [min(measurements) for measurements in zip(*rounds)]


def python_with(name: str, *packages: str) -> Path:
    """A Python that has only these packages. With others beside it, TensorFlow starts slower."""
    folder = WORK / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "-q", *packages]
        subprocess.run(install, check=True, env=ENVIRONMENT)
        (folder / "ready").touch()
    return folder / "bin/python"


def tensorflow_python() -> Path:
    return python_with("tensorflow", "tensorflow==2.22.*")


def generated(name: str) -> Path:
    """The folder of a model that models.py builds."""
    folder = WORK / "models" / name
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        measure(tensorflow_python(), HERE / "models.py", name, folder)
        (folder / "ready").touch()
    return folder


def processor() -> str:
    (name, *_) = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    return f"{name}, {os.cpu_count()} cores"


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([heads, ["---"] * len(heads)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
