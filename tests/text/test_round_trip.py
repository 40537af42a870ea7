"""Seeded random modules survive printing and parsing, and mutated text fails cleanly."""

import random
import re

import numpy as np
import pytest

from support.mlir_samples import samples
from tensorkiln import ir
from tensorkiln.dialects.func import Func, Return
from tensorkiln.errors import TensorkilnError
from tensorkiln.text import parse, print_module
from tensorkiln.text.formatting import format_attribute

NUMERIC = [x for x in ir.SCALARS.values() if x is not ir.STRING]
ATTRIBUTE = re.compile(r'(?<=\w = )(?:\d+(?: : i\d+)?|"\w*"|!\w+|dense<.*?> : [^ >]+>)')
NAMES = ["a", "tf.b", "with space", 'q"uote', "back\\slash", "new\nline", "π", "// no comment", ">"]


def random_array(rng, element):
    shape = [rng.choice([0, 1, 1, 2, 3, 11]) for _ in range(rng.randrange(4))]
    size = int(np.prod(shape))
    if element is ir.STRING:
        flat = np.array([rng.randbytes(rng.randrange(4)) for _ in range(size)], object)
    elif element is ir.BOOL:
        flat = np.array([rng.random() < 0.5 for _ in range(size)], bool)
    elif element.is_integer:
        flat = np.array([rng.randint(*element.limits) for _ in range(size)], element.dtype)
    else:  # Any bits: NaNs, infinities and subnormals too.
        flat = np.frombuffer(rng.randbytes(size * element.dtype.itemsize), element.dtype)
    if size and rng.random() < 0.2:
        return np.broadcast_to(flat[:1].reshape(()), shape)
    return flat.reshape(shape)


def random_type(rng):
    storage, scale = rng.choice([ir.I4, ir.I8, ir.U8, ir.I16]), rng.lognormvariate(0, 20)
    element = rng.choice(
        [
            rng.choice(NUMERIC),
            ir.Quantized(storage, scale, 3),
            ir.Quantized(storage, [scale, 1], [0, 1], axis=0, limits=(0, 7)),
            ir.Quantized(storage, [[scale, 1], [2, 3]], block_size=32),
            ir.Handle("resource", [ir.Tensor((None, 2), ir.F32)]),
            ir.OpaqueType('!my.type<"}", (a) -> b>'),
        ]
    )
    return ir.Tensor(rng.choice([None, (), (0, 1), (None, 3)]), element)


def random_attribute(rng, depth=0):
    makers = [
        lambda: rng.randint(-(2**63), 2**63 - 1),
        lambda: rng.random() < 0.5,
        lambda: float(np.float32(rng.lognormvariate(0, 15))),
        lambda: ir.TypedFloat.of(-rng.lognormvariate(0, 50), ir.F64),
        lambda: ir.TypedInt.of(rng.randint(-128, 127), ir.I8),
        lambda: ir.TypedTuple.of(range(rng.randrange(3)), ir.I32),
        lambda: rng.choice(NAMES),
        lambda: b"\xff" + rng.randbytes(3),
        lambda: ir.Symbol(rng.choice(NAMES)),
        lambda: ir.ShapeAttribute(rng.choice([None, (), (0, None, 3)])),
        lambda: rng.choice([ir.UNIT, ir.OpaqueAttribute('#my.attribute<[">"]>')]),
        lambda: random_type(rng),
        lambda: random_array(rng, rng.choice([ir.F32, ir.I64, ir.STRING])),
    ]
    if depth < 2:
        makers.append(lambda: tuple(random_attribute(rng, depth + 1) for _ in range(2)))
        makers.append(lambda: random_attributes(rng, depth + 1))
    return rng.choice(makers)()


def random_attributes(rng, depth=0):
    return {name: random_attribute(rng, depth) for name in rng.sample(NAMES, rng.randrange(3))}


def fill(rng, block, visible, depth=0):
    visible = [*visible, *block.arguments]
    for _ in range(rng.randrange(1, 5)):
        element = rng.choice([*NUMERIC, ir.STRING])
        visible += block.append(ir.const(random_array(rng, element), element).op).results
        count = rng.randrange(3) if depth < 2 else 0
        regions = [ir.Region(ir.Block([random_type(rng)])) for _ in range(count)]
        for region in regions:
            fill(rng, region.block, visible, depth + 1)
        operands = rng.choices(visible, k=rng.randrange(3))
        types = [random_type(rng) for _ in range(rng.randrange(3))]
        op = ir.create_op("my.op", operands, random_attributes(rng), types, regions)
        op.loc = rng.choice([*NAMES, "model.py:3:14"])
        visible += block.append(op).results
    return visible


def exactly(value):
    """Equal only for attributes of the same class and the same bits."""
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    if isinstance(value, dict):
        return {name: exactly(item) for name, item in value.items()}
    content = [*map(exactly, value)] if isinstance(value, tuple) else value
    return type(value), getattr(value, "type", None), content


def described(module):
    numbers, rows = {}, []
    for op in module.walk():
        defined = [*op.results, *(x for region in op.regions for x in region.arguments)]
        numbers |= {value: len(numbers) + place for place, value in enumerate(defined)}
        values = [(numbers[x], x.type, x.name) for x in (*op.operands, *defined)]
        stated = {name: value for name, value in op.attributes.items() if op.name != "func.func"}
        rows.append((op.name, op.loc, values, exactly(stated)))
    return rows


@pytest.mark.parametrize("seed", range(40))
def test_a_random_module_comes_back_the_same(seed):
    rng = random.Random(seed)
    function = Func.empty(rng.choice(NAMES), [random_type(rng)])
    function.arguments[0].name = rng.choice(NAMES)
    function.body.block.append(Return(fill(rng, function.body.block, [])[-2:]))
    module = ir.Module.of(function)
    text = print_module(module, locations=True)
    parsed = parse(text)
    assert described(parsed) == described(module)
    assert print_module(parsed, locations=True) == text


def mutated(rng, text):
    if rng.random() < 0.3:  # Still well formed, but an attribute has the wrong kind.
        value = rng.choice([*ATTRIBUTE.finditer(text)])
        return text[: value.start()] + format_attribute(random_attribute(rng)) + text[value.end() :]
    tokens = re.findall(r"\w+|\s+|.", text)
    strays = [*'"\\%^#!@<>(){}[]:,=-?*x\0é²', "0x", "1e999", "9" * 30, "-1", "0", "1.5", '"a"']
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        replacement = rng.choice([[], [rng.choice(tokens)], [rng.choice(strays)], [tokens[at]] * 2])
        tokens[at : at + rng.choice([1, 1, 1, 5])] = replacement
    return "".join(tokens)


@pytest.mark.parametrize("name", samples())
def test_mutated_text_is_refused_with_a_reason_or_reprints_stably(name):
    rng, refused, sample = random.Random(name), 0, re.sub("//.*", "", samples()[name])
    for _ in range(300):
        try:
            module = parse(mutated(rng, sample))
            ir.verify(module)
        except TensorkilnError:
            refused += 1
            continue
        text = print_module(module)
        assert print_module(parse(text)) == text
    assert 0 < refused < 300
