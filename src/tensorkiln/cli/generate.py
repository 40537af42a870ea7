"""Write C++ sources: a .tflite for TensorFlow Lite Micro, or wrappers of TensorFlow's ops."""

from __future__ import annotations

from pathlib import Path

from tensorkiln.cli.arguments import Parser
from tensorkiln.errors import UsageError, warn
from tensorkiln.formats.overwrite import write_sources


def run(argv: list[str]) -> None:
    parser = Parser("generate", __doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="MODEL.tflite | OP", help="with --category, the ops to wrap")
    add("-o", "--output-dir", "--output_dir", metavar="FOLDER", type=Path, default=Path())
    add("--namespace", help="default: the model's file name, or tensorflow::ops")
    add("--sample", metavar="DATA", type=Path, help="its first sample is stored for the self-test")
    add("--category", help="write CATEGORY_ops.h and CATEGORY_ops.cc")
    add("--op-list", metavar="FILE", type=Path, help="the ops' definitions, or a SavedModel")
    given = parser.parse_intermixed_args(argv)

    if bool(given.category) != bool(given.op_list):
        raise UsageError("--category and --op-list go together")
    if given.category:
        from tensorkiln.codegen.wrappers import generate_wrappers, read_op_defs
        from tensorkiln.frontends import files_of

        if given.sample:
            raise UsageError("--sample is for a .tflite file, and does not go with --category")
        inputs = files_of(given.op_list)
        ops = read_op_defs(given.op_list, given.words)
        files = generate_wrappers(given.category, ops, given.namespace or "tensorflow::ops")
    elif len(given.words) == 1:
        from tensorkiln.api.generation import micro_sources

        model = Path(given.words[0])
        inputs = [model, given.sample] if given.sample else [model]
        files, warnings = micro_sources(model, given.namespace, given.sample)
        for warning in warnings:
            warn(warning)
    else:
        raise UsageError("give one .tflite file, or --category and --op-list with the ops' names")
    write_sources(given.output_dir, files, inputs)
    for name in files:
        print(f"Wrote {given.output_dir / name}")
