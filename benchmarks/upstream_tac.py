"""Usage: upstream_tac.py FOLDER   Run LiteRT's TAC tests through `opt`, chunk by chunk.

FOLDER is tflite/converter/experimental/tac/tests in a checkout of LiteRT.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from pathlib import Path

from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts
from harness import print_table

from tensorkiln.cli import main


def passes(chunk: str, flags: list[str], prefix: str) -> bool:
    out, complaints = io.StringIO(), io.StringIO()
    with tempfile.NamedTemporaryFile("w") as file, contextlib.redirect_stderr(complaints):
        Path(file.name).write_text(chunk)
        with contextlib.redirect_stdout(out):
            status = main(["opt", file.name, *flags])
        options = Options("<checks>", check_prefixes=[prefix])
        checks = Parser(options, io.StringIO(chunk), *pattern_for_opts(options))
        status = status or Matcher(options, FInput("<output>", out.getvalue()), checks).run()
    if status and "-v" in sys.argv:
        print(complaints.getvalue()[:1200], file=sys.stderr)
    return status == 0


def score(path: Path) -> tuple[int, int]:
    text, results = path.read_text(), []
    for command, checker in re.findall(r"RUN: tac-opt\S* (.*)\| *FileCheck(.*)", text):
        flags = [word for word in shlex.split(command) if word.startswith("-tfl")]
        prefix = [*re.findall(r"check-prefix(?:es)?=(\S+)", checker), "CHECK"][0]
        checked = re.compile(rf"// *{prefix}(-(LABEL|DAG|NOT|SAME|NEXT))?:")
        results += [passes(x, flags, prefix) for x in text.split("// -----") if checked.search(x)]
    return sum(results), len(results)


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.mlir"))
    print_table(("Test", "Chunks that pass", "Chunks"), [(x.stem, *score(x)) for x in files])
