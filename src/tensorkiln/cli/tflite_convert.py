"""Reads the flags of TensorFlow's `tflite_convert`, which are recognized by `--output_file`."""

from __future__ import annotations

from tensorkiln.cli.arguments import Parser
from tensorkiln.errors import UsageError

SOURCES = "saved_model_dir", "keras_model_file", "graph_def_file"
SWITCHES = "allow_custom_ops", "post_training_quantize", "quantize_to_float16"
NEEDLESS = "enable_v1_converter", "enable_select_tf_ops", "experimental_new_converter"
# Each is honoured only at these values.
SETTLED = {
    "inference_type": ("FLOAT",),
    "inference_input_type": ("FLOAT",),
    "output_format": ("TFLITE",),
    "saved_model_tag_set": ("serve",),
    "target_ops": ("TFLITE_BUILTINS", "SELECT_TF_OPS"),
}
INTEGER_ONLY = "mean_values", "std_dev_values", "default_ranges_min", "default_ranges_max"
WAY_OUT = "for an integer model, use --quantize int8 --calibration DATA --io-type uint8"


def translate(argv: list[str]) -> list[str]:
    """Returns the arguments of `convert`. Its own flags may be mixed in, and pass through."""
    parser = Parser("convert", None)
    sources = parser.add_mutually_exclusive_group(required=True)
    for name in SOURCES:
        sources.add_argument(f"--{name}")
    for name in (*SWITCHES, *NEEDLESS):
        parser.add_argument(f"--{name}", nargs="?", const="true", default="false", type=str.lower)
    lists = "input_arrays", "input_shapes", "output_arrays"
    for name in ("output_file", "saved_model_signature_key", *lists, *SETTLED, *INTEGER_ONLY):
        parser.add_argument(f"--{name}", default="")
    namespace, words = parser.parse_known_args(argv)
    given = vars(namespace)

    for name in (*SETTLED, *INTEGER_ONLY):
        if not set(_split(given[name])) <= set(SETTLED.get(name, ())):
            hint = "" if name in ("output_format", "saved_model_tag_set") else f"; {WAY_OUT}"
            raise UsageError(f"--{name}={given[name]} is not honoured{hint}")
    custom, quantize, half = (given[name] in ("true", "1") for name in SWITCHES)

    names, shapes = _split(given["input_arrays"]), _split(given["input_shapes"], ":")
    if shapes and len(shapes) != len(names):
        raise UsageError("--input_shapes needs one shape for each of --input_arrays")
    inputs = [f"{name}:{shape}" for name, shape in zip(names, shapes)]
    if names and not shapes and given["graph_def_file"] is None:
        raise UsageError("without --input_shapes, --input_arrays is only for a --graph_def_file")
    return [
        next(given[name] for name in SOURCES if given[name] is not None),
        f"--output={given['output_file']}",
        "--to=tflite",
        *(f"--input={each}" for each in inputs or names),
        *(f"--output-tensor={name}" for name in _split(given["output_arrays"])),
        *(f"--signature={key}" for key in _split(given["saved_model_signature_key"])),
        *["--allow-custom-ops"] * custom,
        *[f"--quantize={'float16' if half else 'dynamic'}"] * (quantize or half),
        *words,
    ]


def _split(text: str, separator: str = ",") -> list[str]:
    return [part.strip() for part in text.split(separator)] if text else []
