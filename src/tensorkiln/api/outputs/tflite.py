"""`--to tflite`, and `--to mlir`, which is the same module as text."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorkiln import pipeline
from tensorkiln.api.outputs import Job, Output
from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
from tensorkiln.backends.tflite.writer import TfliteFile, export_tflite
from tensorkiln.ir import Module
from tensorkiln.quantize.options import asks_for_quantization, has_trained_ranges
from tensorkiln.transforms.notes import notes_of


def produce(job: Job) -> Output:
    module = job.module()
    steps = pipeline.steps_to_tfl(
        module,
        user_rules=job.user_rules,
        allow_custom_ops=job.allow_custom_ops,
        runtime_version=job.runtime_version or "",
    )
    if job.runtime_version:
        from tensorkiln.backends.tflite.devices.old_runtimes import fit_to_runtime

        steps.append(partial(fit_to_runtime, runtime_version=job.runtime_version))
    if job.targeting:
        steps.append(job.targeting.fit_to_device)
    pipeline.run(module, steps)
    verify_runtime_support(module)  # Also of what a device's rewrites made, or came as builtins.
    export: Callable[[Module], TfliteFile]
    export = partial(export_tflite, strip=job.strip, runtime_version=job.runtime_version)
    if job.targeting:
        export = job.targeting.ordering(export)
    file = export(module)
    plain, content, verdict, reference, quantization = module, None, None, None, None
    if job.verify:
        from tensorkiln.backends.tflite.verify import verify_tflite

        content, reference = file.to_bytes(), job.reference()
        verdict = verify_tflite(reference, steps, module, file, content)
        if job.targeting and (half_ops := job.targeting.half_precision_ops(module)):
            from tensorkiln.backends.tflite.half_precision import verify_half_precision

            verdict = verify_half_precision(verdict, reference, module, half_ops)
    if asks_for_quantization(job.quantizing) or (
        has_trained_ranges(module) and not job.source.file
    ):
        from tensorkiln.quantize.driver import quantize

        module, file, quantization = quantize(
            module,
            job.quantizing,
            job.feed,
            export,
            reference,
            runtime_version=job.runtime_version,
            **(job.targeting.limits if job.targeting else {}),
        )
        content = None
    if job.to == "mlir":
        from tensorkiln.text import print_module

        content = print_module(module, locations=True).encode()
    output = Output(
        module,
        content=file.write if content is None else lambda out: out.write(content),
        size=file.size if content is None else len(content),
        op_counts=file.op_counts,
        notes=[*notes_of(plain), *file.notes],
        min_runtime_version=file.min_runtime_version,
        quantization=quantization,
        verdict=verdict,
        plain=plain if quantization else None,
    )
    return job.targeting.placed(output, file) if job.targeting else output
