"""Hand-written MLIR that covers each custom form, and upstream's own parser as an oracle."""

import functools
import json
import subprocess
import sys
from pathlib import Path

from tensorkiln import dialects

dialects.load_all()

# Its libraries and TensorFlow's each hold a copy of MLIR, so it gets a process of its own.
_REPRINT = """
import json, sys
from litert_converter import converter_api_ext
from litert_converter.mlir import ir
context = ir.Context()
converter_api_ext.prepare_mlir_context(context)
context.allow_unregistered_dialects = True
json.dump([str(ir.Module.parse(text, context)) for text in json.load(sys.stdin)], sys.stdout)
"""


@functools.cache
def samples():
    folder = Path(__file__).parents[1] / "text" / "samples"
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.mlir"))}


def reprinted_by_upstream(texts):
    """Each text as litert-converter prints it, after parsing and verifying it."""
    command = [sys.executable, "-c", _REPRINT]
    done = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
