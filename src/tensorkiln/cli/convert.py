"""Convert a SavedModel, GraphDef, Keras, .tflite or MLIR model, and verify the result."""

from __future__ import annotations

import time
from pathlib import Path

from tensorkiln.api.conversion import convert
from tensorkiln.api.files import ConversionFiles
from tensorkiln.api.idle_options import has_calibrated
from tensorkiln.backends import FORMATS, format_of
from tensorkiln.cli.arguments import Parser, graph_options, show
from tensorkiln.cli.quantization import (
    add_quantization_options,
    calibration_data,
    quantization_options,
)
from tensorkiln.errors import UsageError
from tensorkiln.formats.atomic import replacing


def _format(given: str | None, output: Path) -> str:
    implied = format_of(output.name)
    return implied if given is None or implied == f"{given}-bytecode" else given


def run(argv: list[str]) -> None:
    parser = Parser("convert", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", nargs="+", help="a file or folder; several give a signature each")
    add("-o", "--output", metavar="OUT", type=Path, required=True)
    add("--to", choices=FORMATS, help="the output's format (default: from OUT's suffix)")
    parser.add_signatures_option()
    parser.add_graph_options()
    add("--channels-last", action="store_true", help="4-D image inputs and outputs are NHWC")
    add("--pixels", action="store_true", help="take uint8 NHWC pixels, and normalize them inside")
    add("--class-names", metavar="FILE", help="one on each line; attached as TFLite metadata")
    parser.add_target_option()
    add("--no-fallback", action="store_true", help="fail if any op stays off the target")
    add("--runtime-metadata", metavar="FILE", type=Path, help="write each op's device and costs")
    add("--runtime-version", metavar="X.Y", help="write no op version that this runtime lacks")
    add("--context", metavar="TOKENS", type=int, help="a language model's cache length")
    add("--strip", action="store_true", help="drop inner names and optional metadata")
    add("--plugin", metavar="FILE.py", action="append", default=[], help="your own composites")
    add("--allow-custom-ops", action="store_true", help="keep unsupported ops as custom ops")
    add("--no-verify", action="store_true", help="do not run the result against its source")
    parser.add_report_options()
    add_quantization_options(parser)
    given = parser.parse_args(argv)

    to, quantizing = _format(given.to, given.output), quantization_options(given)
    if given.runtime_metadata and (given.target is None or FORMATS[to].folder != "tflite"):
        raise UsageError("--runtime-metadata needs a --target, and is for .tflite files")
    models, calibration = given.model, calibration_data(given.calibration)
    files = ConversionFiles(
        [*map(Path, models)],
        to,
        calibration,
        given.target,
        given.plugin,
        quantizing,
        given.class_names,
    )
    files.check(given.output, given.report, given.runtime_metadata)

    started = time.perf_counter()
    result = convert(
        models if len(models) > 1 else models[0],
        to=to,
        signatures=given.signature,
        **graph_options(given),
        channels_last=given.channels_last,
        pixels=given.pixels,
        class_names=given.class_names,
        calibration=calibration,
        **quantizing,
        target=given.target,
        fallback=not given.no_fallback,
        runtime_version=given.runtime_version,
        strip=given.strip,
        verify=not given.no_verify,
        plugins=given.plugin,
        allow_custom_ops=given.allow_custom_ops,
        context=given.context,
    )
    readers = not given.no_verify, given.report, given.eval
    if given.calibration and not any(readers) and not has_calibrated(result.report):
        raise UsageError("with --no-verify and no integer activations, --calibration does nothing")
    if given.runtime_metadata:
        with replacing(given.runtime_metadata) as file:
            file.write(result.runtime_metadata())
    result.save(given.output)
    result.report.update(output=str(given.output), seconds=time.perf_counter() - started)
    show(result.report, given)
