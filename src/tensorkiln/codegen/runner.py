"""Writes the class that firmware calls to run a model on TFLite Micro, with its self-test."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from string import Template
from typing import NamedTuple

from tensorkiln.codegen import cpp
from tensorkiln.codegen.micro import c_type
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Signature
from tensorkiln.ir import F32, Array, Value

SELF_TEST = """
  // Runs a stored sample, and fails unless the outputs are LiteRT's, within rounding. It resets
  // the model before and after.
  TfLiteStatus SelfTest();
"""


class Expected(NamedTuple):
    """An output's stored elements, and by how much each may differ."""

    array: Array
    tolerance: float


class SelfTest(NamedTuple):
    """The stored inputs, and the outputs of each successive call with them."""

    inputs: Sequence[Array]
    calls: Sequence[Sequence[Expected]]


def generate_runner(
    scope: str, signature: Signature, least_arena: int, test: SelfTest | None
) -> dict[str, str]:
    """Returns the header and the source, by file name. They build on `generate_model`'s."""
    accessors = [*_accessors("Input", signature.inputs), *_accessors("Output", signature.outputs)]
    header = _filled(
        "runner.h.in",
        scope=scope,
        accessors="".join(f"  {line}\n" for line in accessors),
        self_test=SELF_TEST if test else "",
    )
    source = _filled(
        "runner.cc.in",
        scope=scope,
        least_arena=str(least_arena),
        self_test=_self_test(test) if test else "",
    )
    return {f"{scope}_runner.h": cpp.BANNER + header, f"{scope}_runner.cc": cpp.BANNER + source}


def _filled(name: str, **fields: str) -> str:
    return Template(cpp.template(name)).substitute(fields)


def _accessors(side: str, values: Mapping[str, Value]) -> Iterator[str]:
    for number, value in enumerate(values.values()):
        if not c_type(value):
            continue
        name, getter = f"{side}{number}", f"{side.lower()}{number}()"
        pointer = f"{name}Type*" if side == "Input" else f"const {name}Type*"
        yield f"{pointer} {getter} {{"
        yield f"  return static_cast<{pointer}>(interpreter_->{side.lower()}({number})->data.data);"
        yield "}"

        element, parameters = tfl.quantized_element(value), f"k{name}Scale, k{name}ZeroPoint"
        if element and element.is_per_tensor and element.storage.bits <= 16:
            stored = f"Quantize<{name}Type>(real[i], {parameters})"
            real = f"Dequantize(stored[i], {parameters})"
        elif value.element is F32:
            stored, real = "real[i]", "stored[i]"
        else:
            continue
        if side == "Input":
            method, copy = f"Set{name}(const float* real)", f"stored[i] = {stored}"
        else:
            method, copy = f"Get{name}(float* real)", f"real[i] = {real}"
        yield f"void {method} {{"
        yield f"  {pointer} stored = {getter};"
        yield f"  for (size_t i = 0; i < k{name}Size; ++i) {{"
        yield f"    {copy};"
        yield "  }"
        yield "}"


def _self_test(test: SelfTest) -> str:
    arrays = [_array(f"Input{n}", f"kSample{n}", x) for n, x in enumerate(test.inputs) if x.size]
    fill = [
        f"std::memcpy(input{n}(), kSample{n}, sizeof kSample{n});"
        for n, x in enumerate(test.inputs)
        if x.size
    ]
    lines = []
    for call, outputs in enumerate(test.calls):
        lines += [*fill, "TF_LITE_ENSURE_STATUS(Invoke());"]
        for number, (array, tolerance) in enumerate(outputs):
            if array.size:
                name = f"kCall{call}Output{number}"
                arrays.append(_array(f"Output{number}", name, array))
                lines.append(
                    f"matches &= Matches(output{number}(), {name}, {cpp.number(tolerance)});"
                )
    calls = "\n".join(f"  {line}" for line in lines)
    return _filled("self_test.cc.in", arrays="\n".join(arrays), calls=calls)


def _array(tensor: str, name: str, array: Array) -> str:
    literal = cpp.number if array.dtype.kind == "f" else lambda item: str(int(item))
    items = list(map(literal, array.ravel().tolist()))
    rows = textwrap.wrap(", ".join(items), 98, break_on_hyphens=False)
    body = "".join(f"  {row}\n" for row in rows)
    return f"const {tensor}Type {name}[k{tensor}Size] = {{\n{body}}};\n"
