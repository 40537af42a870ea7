"""The share of a folder's .mlir files that parse and reprint stably.

    python benchmarks/mlir_conformance.py LiteRT/tflite/converter/tests

Files are split at `// -----`. A chunk that expects an error is left out.
"""

import argparse
import re
import time
from pathlib import Path

from tensorkiln import dialects
from tensorkiln.errors import TensorkilnError
from tensorkiln.text import parse, print_module, split_chunks

EXPECTS_ERROR = re.compile(r"expected-error")


def failure(chunk: str, origin: str) -> str | None:
    try:
        printed = print_module(parse(chunk, origin))
        if print_module(parse(printed, f"{origin} (reprinted)")) != printed:
            return f"{origin}: the second printing differs from the first"
    except TensorkilnError as error:
        return str(error)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    dialects.load_all()
    start = time.process_time()
    files: list[list[bool]] = []
    for path in sorted(folder.rglob("*.mlir")):
        chunks = split_chunks(path.read_text(encoding="utf-8-sig"))
        origin = str(path.relative_to(folder))
        failures = [failure(chunk, origin) for chunk in chunks if not EXPECTS_ERROR.search(chunk)]
        for message in filter(None, failures):
            print(message)
        if failures:
            files.append([message is None for message in failures])
    if not files:
        parser.error(f"{folder} holds no .mlir file")
    counted = {"files": [all(file) for file in files], "chunks": [x for f in files for x in f]}
    for kind, passed in counted.items():
        print(f"{kind}: {sum(passed)} of {len(passed)} ({sum(passed) / len(passed):.1%})")
    print(f"CPU time: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
