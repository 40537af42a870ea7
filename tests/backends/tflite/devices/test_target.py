"""A refusal is a sentence about the op, with something to change."""

import re
from contextlib import suppress

import pytest

from support.device_cases import DEVICE_CASES, graphs
from support.quantization import model
from support.rules import t, w
from support.tfl_cases import ELEMENTS
from tensorkiln.backends.tflite.devices.facts import FACTS
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.dialects.func import functions
from tensorkiln.ir import NotKnown

TARGETS = {x.name: x for x in find_targets(["gpu", "ethos-u", "micro", "nnapi"])}

# fmt: off
WORDS = [
    ("gpu", "4", t.Ceil, "gpu has no CEIL; use another op, or do that step outside the model"),
    ("gpu", "?x4", t.Abs,
     "its shape [?,4] is dynamic, and gpu needs fixed shapes; fix the shapes with --input"),
    ("gpu", "4", t.Softmax, "it works on a tensor of rank 1, and gpu takes at least 2; "
                            "add axes of size 1 with a reshape"),
    ("gpu", "1x3x3x2 4x1x1x2", t.Conv2D,
     "its operand 'filter' is computed, and gpu needs a constant; make it a constant of the model"),
    ("gpu", "3x4", lambda x: t.Cumsum(x, 1, exclusive=True),
     "its option 'exclusive' is true, and gpu takes only false; change that option of the layer"),
    ("ethos-u", "4", t.Abs, "it works on float32, and ethos-u takes int8, uint8 or int16 for this "
                            "op; use --quantize int8"),
    ("micro", "4", lambda x: t.Dequantize(w(4).astype("f2")),
     "it unpacks compressed weights, which micro does not take; choose another --quantize"),
    ("nnapi", "4x2x2x1", lambda x: t.BatchToSpaceNd(x, [2, 2], [[1, 0], [0, 0]]),
     "it crops its result, which nnapi does not take; crop with a slice of its own"),
]
# fmt: on


@pytest.mark.parametrize(("target", "types", "graph", "words"), WORDS)
def test_the_words(target, types, graph, words):
    (function,) = functions(model(types, graph))
    assert "; ".join(TARGETS[target].refusal(function.returned[0].op)) == words


@pytest.mark.parametrize("element", ["f32", "qi8"])
def test_every_refusal_names_the_device_and_gives_advice(element):
    kinds = (cls for cls in DEVICE_CASES if cls.kernel.accepts(ELEMENTS[element]))
    for op in (g.op for cls in kinds for g in graphs(cls, ELEMENTS[element])):
        for name, target in TARGETS.items():
            if refusal := target.refusal(op):
                assert name in refusal.cause and refusal.advice
                assert not re.search(r"True|False|None|inf\b|[{}]", refusal.cause)
        for fact in FACTS.values():
            with suppress(NotKnown):  # A target file may ask any fact of any op.
                found = fact.measure(op)
                assert isinstance(fact.says, str) or found in (None, *fact.says)
