"""Files as Arm's Vela writes them."""

import tempfile
from pathlib import Path

from support.devices import native_output


def compile_with_vela(data):
    """Return the compiled file, for an Ethos-U55 with 128 multipliers."""
    from ethosu.vela import vela

    with tempfile.TemporaryDirectory() as folder, native_output():
        (path := Path(folder, "model.tflite")).write_bytes(data)
        vela.main([str(path), "--output-dir", folder, "--accelerator-config", "ethos-u55-128"])
        return Path(folder, "model_vela.tflite").read_bytes()
