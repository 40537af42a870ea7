"""Runs generated kernels for any target, between guard pages, and holds them against NumPy."""

import ctypes
import mmap
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest

from support.tflite_files import function
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import BOOL, F32, I8, I32, Block, Module, Quantized, Region, Tensor, const
from tensorkiln.runtime.native import llvm, plan
from tensorkiln.runtime.native.image import Image, aligned
from tensorkiln.runtime.native.lowering import lower
from tensorkiln.runtime.native.program import Program
from tensorkiln.runtime.native.support import check_function
from tensorkiln.runtime.native.targets import TARGETS

BY_NAME = {target.name: target for target in TARGETS}
POISON = 0xFF  # As floats, NaN.
INT8 = Quantized(I8, 1 / 32, 11)

needs_emulated_arm = pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-ld"])),
    reason="needs qemu-user and binutils-aarch64-linux-gnu",
)


def random_array(shape, element=F32, seed=0):
    random = np.random.default_rng([seed, *shape])
    if isinstance(element, Quantized):
        return random.integers(*element.limits, shape, element.dtype, endpoint=True)
    if element.is_integer:
        return np.asarray(random.integers(-99, 99, shape), element.dtype)
    normal = np.asarray(random.standard_normal(shape), np.float32)
    return normal > 0 if element is BOOL else normal


def constant(shape, element=F32):
    return const(random_array(shape, element, seed=1), element)


def typed(op, element):
    """`op`, with a result of this element type."""
    op.result.type = op.result.tensor.with_element(element)
    return op


def layer(kind, x, filter_shape, **options):
    """With random weights. A quantized one has a scale for each channel, and rarely saturates."""
    axis = 3 if kind is tfl.DepthwiseConv2D else 0
    channels, random = filter_shape[axis], np.random.default_rng(filter_shape)
    if x.element is F32:
        return kind(x, constant(filter_shape), constant([channels]), **options)
    gain = np.sqrt(np.prod(filter_shape) / channels) * 100
    scales = np.float32(random.uniform(0.5, 1, channels) / gain)
    filter = constant(filter_shape, Quantized(I8, scales, axis=axis, limits=(-127, 127)))
    bias_type = Quantized(I32, np.float32(scales * x.element.scales), axis=0)
    bias = const(random.integers(-3000, 3000, channels), bias_type)
    return typed(kind(x, filter, bias, **options), Quantized(I8, np.float32(0.023), -7))


def graph(build, *types):
    return function(build, **{f"x{place}": type for place, type in enumerate(types)})


def region(build, values=()):
    block = Block(x.type for x in values)
    block.append(tfl.Yield(list(build(*block.arguments))))
    return Region(block)


def repeat(count, body, *initial):
    """Returns the results of `body(turn, *carried)` after `count` turns."""
    start = [const(0), *initial]
    test = region(lambda turn, *_: [tfl.Less(turn, count).result], start)
    step = region(lambda turn, *rest: [tfl.Add(turn, const(1)).result, *body(turn, *rest)], start)
    return tfl.While(start, test, step).results[1:]


def named(values):
    return {f"y{number}": value for number, value in enumerate(values)}


def samples(func, seed=0):
    return [random_array(x.shape, x.element, seed + 2 + x.index) for x in func.arguments]


def assert_matches_numpy(func: Func, run=None, inputs=None, steps=1):
    """Integers within `steps`. Floats within 1e-5 of the largest, or of their terms' size of 1."""
    inputs = samples(func) if inputs is None else inputs
    found = (run or guarded)(func, inputs)
    expected = Evaluator(Module.of(func.clone())).call(func.sym_name, inputs)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 0, 1e-5 * np.abs(theirs).max(initial=1))
        else:
            assert np.abs(ours.ravel().astype(object) - theirs.ravel()).max() <= steps


def check(build, *shapes, element=F32, **options):
    assert_matches_numpy(graph(build, *(Tensor(shape, element) for shape in shapes)), **options)


def guarded(func, inputs, target=None, processor=None):
    return GuardedProgram(func, target, processor)(*inputs)


class GuardedProgram(Program):
    """Each buffer has pages of its own, and ends at one that cannot be read or written."""

    def __init__(self, func, target=None, processor=None, extents=None):
        check_function(func)
        self.spans, processor = [], processor or llvm.host()
        with mock.patch.object(plan, "place_in_arena", self.place_apart):
            text, constants, layout = lower([func], target or processor.target, 0, extents)
        if target and target is not processor.target:
            text = with_portable_dot(text, target)
        super().__init__(Image(processor.compile(text), constants, layout), [*func.body.walk()], 1)
        self.arena = self._idle[0].arena
        self.arena[:] = POISON
        for *_, end in self.spans:
            page = ctypes.c_void_p(self.arena.ctypes.data + end)
            assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 0) == 0

    def place_apart(self, uses):
        places, end = {}, 0
        for buffer in dict.fromkeys(x for used in uses for x in used):
            size = buffer.array.nbytes
            end += aligned(size + plan.SLACK, mmap.PAGESIZE) + mmap.PAGESIZE
            places[buffer] = end - plan.SLACK - size
            self.spans.append((places[buffer], size, end))
        return places, end + mmap.PAGESIZE

    def __call__(self, *inputs):
        outputs, arena, page = super().__call__(*inputs), self.arena, 0
        for start, size, end in self.spans:
            assert (arena[page:start] == POISON).all() and (
                arena[start + size : end] == POISON
            ).all()
            arena[start : start + size] = POISON
            page = end + mmap.PAGESIZE
        return outputs


def with_portable_dot(text, target):
    """The same IR, with the target's intrinsics defined as their manuals describe them."""
    bodies = {x: portable_dot(dot, n) for dot in target.dots for n, x in dot.intrinsics.items()}
    for intrinsic, limits in zip(target.packs, [(32, -(2**15), 2**15 - 1), (16, 0, 255)]):
        bodies[intrinsic] = portable_pack(intrinsic, *limits)
    for intrinsic, body in bodies.items():
        name = re.escape(f"@llvm.{intrinsic}")
        text = re.sub(name, f"@{intrinsic}", re.sub(f"declare .*{name}.*", "", text)) + body
    return text


def portable_pack(name, bits, low, high):
    count, run = 512 // bits, 128 // bits
    order = [x + side + n for x in range(0, count, run) for side in (0, count) for n in range(run)]
    half, both, narrow = (
        f"<{count} x i{bits}>",
        f"<{2 * count} x i{bits}>",
        f"<{2 * count} x i{bits // 2}>",
    )
    mask = f"<{2 * count} x i32> <{', '.join(f'i32 {lane}' for lane in order)}>"
    return f"""
        define {narrow} @{name}({half} %a, {half} %b) {{
        %x = shufflevector {half} %a, {half} %b, {mask}
        %y = call {both} @llvm.smax({both} %x, {both} splat (i{bits} {low}))
        %z = call {both} @llvm.smin({both} %y, {both} splat (i{bits} {high}))
        %r = trunc {both} %z to {narrow}
        ret {narrow} %r }}"""


def portable_dot(dot, lanes):
    count, name = lanes * dot.group, dot.intrinsics[lanes]
    narrow, wide, sums = f"<{count} x i{32 // dot.group}>", f"<{count} x i32>", f"<{lanes} x i32>"
    lines = [
        f"define {sums} @{name}({f'{sums} %s0, ' * dot.accumulates}{narrow} %x, {narrow} %w) {{",
        "" if dot.accumulates else f"%s0 = add {sums} zeroinitializer, zeroinitializer",
        f"%a = {'zext' if 'vpdpbusd' in name else 'sext'} {narrow} %x to {wide}",
        f"%b = sext {narrow} %w to {wide}",
        f"%p = mul {wide} %a, %b",
    ]
    for k in range(dot.group):
        mask = ", ".join(f"i32 {lane}" for lane in range(k, count, dot.group))
        lines.append(f"%p{k} = shufflevector {wide} %p, {wide} poison, {sums} <{mask}>")
        lines.append(f"%s{k + 1} = add {sums} %s{k}, %p{k}")
    return "\n".join(["", *lines, f"ret {sums} %s{dot.group}", "}"])


def processor_for(target):
    """A CPU that has just what the target needs."""
    llvm.binding.initialize_all_targets()
    llvm.binding.initialize_all_asmprinters()
    triple = "aarch64" if "neon" in target.features else "x86_64"
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Processor(f"{triple}-unknown-linux-gnu", "", features)


_START = """
.globl _start
_start: ldr x0, =frame; bl run
        mov x0, 1; ldr x1, =arena; ldr x2, ={size}; mov x8, 64; svc 0  // write
        mov x0, 0; mov x8, 93; svc 0                                   // exit
.data
frame:  .quad arena, constants, 0, 0, {steps}
arena:  .incbin "arena"
constants: .incbin "constants"
"""


def on_emulated_arm(func, inputs, target, folder):
    """Links the real AArch64 code into a program that prints its arena, and runs it in QEMU."""
    text, constants, (arena_size, (entry,), _) = lower([func], target)
    arena = np.full(arena_size, POISON, np.uint8)
    for port, array in zip(entry.inputs, inputs):
        port.within(arena)[...] = array
    start = _START.format(size=len(arena), steps=entry.stop).encode()
    code = processor_for(target).compile(text)
    for name, data in {"arena": arena, "constants": constants, "s.s": start, "k.o": code}.items():
        (folder / name).write_bytes(data)
    for command in "aarch64-linux-gnu-as s.s -o s.o", "aarch64-linux-gnu-ld s.o k.o -o k":
        subprocess.run(command.split(), cwd=folder, check=True)
    cpu = "max" if "dotprod" in target.features else "cortex-a53"
    printed = subprocess.check_output(["qemu-aarch64", "-cpu", cpu, folder / "k"])
    return [port.within(np.frombuffer(printed, np.uint8)) for port in entry.outputs]
