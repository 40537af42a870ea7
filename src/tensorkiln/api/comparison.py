"""`compare`: how far one model's values are from another's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tensorkiln.api.pages import Page
from tensorkiln.api.source import InputShapes, Model, Source
from tensorkiln.backends.tflite.layers import LayerComparison
from tensorkiln.dialects.func import Signature
from tensorkiln.errors import DataError, ModelError, reports_bugs
from tensorkiln.formats.samples import Data, Samples
from tensorkiln.ir import Value, format_shape, merge_shapes, shapes_agree
from tensorkiln.pipeline import SAMPLES_KEPT
from tensorkiln.report import Report, text
from tensorkiln.runtime.values import Arrays, run_real, slots
from tensorkiln.verify.difference import Difference


@reports_bugs
def compare(
    a: Model,
    b: Model,
    *,
    data: Data | None = None,
    signature: str | None = None,
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
) -> Report:
    """Measures the errors of `b` against `a`, at the outputs and at layers of the same name.

    `inputs` and `output_tensors` narrow `a`. Without `data`, inputs are seeded.
    """
    first, second = Source(a, (), inputs, output_tensors), Source(b)
    ours, theirs = first.signature(signature), second.signature(signature)
    input_names = _paired(ours.inputs, theirs.inputs, "input", second)
    output_names = _paired(ours.outputs, theirs.outputs, "output", second)
    engines = first.as_written(), second.as_written()
    module = second.lowered()
    layers = LayerComparison(first.lowered(), ours.key, module, theirs.key)

    outputs: dict[str, Difference] = defaultdict(Difference)
    count, drawn = 0, []
    for sample in _samples(first, ours, theirs, input_names, data):
        renamed = {input_names[name]: array for name, array in sample.items()}
        with first.named_in_errors():
            right = run_real(engines[0], ours, sample)
        with second.named_in_errors():
            got = run_real(engines[1], theirs, renamed)
        for name, their_name in output_names.items():
            outputs[name] = outputs[name].merge(Difference.between(got[their_name], right[name]))
        layers.add(sample, renamed)
        count += 1
        if count <= SAMPLES_KEPT:
            drawn.append(renamed)
    facts = {
        "a": first.name,
        "b": second.name,
        "samples": count,
        "outputs": [{"name": name, **off.figures()} for name, off in outputs.items()],
        "layers": layers.figures(),
        "notes": layers.notes,
    }
    page = Page("compare", module, theirs.key, drawn, compared=layers)
    return Report(facts, text.comparison, page.html)


def _paired(
    ours: dict[str, Value], theirs: dict[str, Value], what: str, second: Source
) -> dict[str, str]:
    """Pairs by name where the names are the same, else by position."""
    names = dict(zip(ours, ours if ours.keys() == theirs.keys() else theirs))
    if len(ours) != len(theirs) or not all(
        shapes_agree(ours[a].tensor.shape, theirs[b].tensor.shape) for a, b in names.items()
    ):
        ours_listed, theirs_listed = (
            ", ".join(f"{name} {format_shape(x.tensor.shape)}" for name, x in side.items())
            for side in (ours, theirs)
        )
        raise ModelError(
            f"{second.name}: its {what}s ({theirs_listed}) do not match "
            f"the first model's ({ours_listed})"
        )
    return names


def _samples(
    first: Source, ours: Signature, theirs: Signature, names: dict[str, str], data: Data | None
) -> Iterable[Arrays]:
    for name, argument in ours.inputs.items():  # Samples must suit both models.
        stated = theirs.inputs[names[name]].tensor.shape
        argument.type = argument.tensor.with_shape(merge_shapes(argument.tensor.shape, stated))
    if data is not None:
        return Samples(data, slots(ours))
    reference = first.reference()
    seeded = reference.inputs_by_key().get(ours.key)
    if not seeded:
        raise DataError(f"{first.name}: {'; '.join(reference.unchecked)}. Give samples with --data")
    return seeded[:2]
