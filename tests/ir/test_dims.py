import math
import operator
import random

import pytest

from support.mlir import op_names
from support.nn_graphs import module_of, normal
from tensorkiln import pipeline
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.ir import F32, Block, Dim, Region, Tensor
from tensorkiln.ir.dims import Axis, broadcast_dims, minimum

BATCH, LENGTH = Dim.of("x", 0), Dim.of("x", 1)


def value_of(dim, sizes):
    if isinstance(dim, int):
        return dim

    def atom_of(atom):
        if isinstance(atom, Axis):
            return sizes[atom.axis]
        function = {"//": operator.floordiv, "min": min}[atom.function]
        return function(*(value_of(x, sizes) for x in atom.arguments))

    return sum(
        factor * math.prod(atom_of(atom) ** power for atom, power in monomial)
        for monomial, factor in dim.terms.items()
    )


def test_sums_and_products_simplify():
    assert (BATCH + LENGTH) * 2 - LENGTH * 2 == BATCH + BATCH
    assert BATCH * LENGTH * 384 // (LENGTH * 32 * BATCH) == 12
    assert (LENGTH * 4 + 2) % 2 == 0
    assert (LENGTH + 1) // 2 == (1 + LENGTH) // 2
    assert LENGTH // 2 * 2 != LENGTH


@pytest.mark.parametrize("seed", range(200))
def test_the_algebra_agrees_with_integers(seed):
    pick = random.Random(seed).choice
    sizes = pick(range(1, 9)), pick(range(1, 9))
    pairs = [(BATCH, sizes[0]), (LENGTH, sizes[1]), (2, 2), (3, 3)]
    functions = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum
    for _ in range(8):
        function, (x, m), (y, n) = pick(functions), pick(pairs), pick(pairs)
        if n and (isinstance(z := function(x, y), int) or z.is_size):
            assert value_of(z, sizes) == function(m, n)
            pairs.append((z, function(m, n)))


def test_the_algebra_gives_up_before_it_grows_slow():
    dim = BATCH + LENGTH
    for _ in range(64):
        dim = dim * dim + 1
    assert not dim.is_size


def test_two_sizes_broadcast_to_neither():
    both = broadcast_dims({BATCH, LENGTH})
    assert both not in (BATCH, LENGTH)
    assert broadcast_dims({both, LENGTH}) == both
    assert broadcast_dims({minimum(LENGTH, 512), LENGTH}) == LENGTH


def test_inputs_that_share_a_name_share_a_size_and_copies_share_nothing():
    block = Block([Tensor((None, None), F32)] * 3)
    x, y, z = block.arguments
    x.dim_names, y.dim_names = ("batch", "length"), ("length", None)
    assert y.dims[0] == x.dims[1]
    assert len({*x.dims, *y.dims, *z.dims}) == 5
    u, v, _ = Region(block).clone().arguments
    assert v.dims[0] == u.dims[1] != x.dims[1]


def test_a_slice_of_unknown_reach_is_not_the_whole():
    x = b.Expr(Block([Tensor((None, 4), F32)]).arguments[0])
    assert x[: x.size(0)].value.dims == x.value.dims
    assert b.pad(x[1:], [(1, 0), (0, 0)]).value.dims != x.value.dims  # It may be empty.


def test_symbols_pass_through_layers_and_fix_sizes():
    def graph(x):
        y = b.op(nn.Conv, b.op(nn.LayerNorm, x), normal(3, 8, 8), pads=(1, 1))
        heads = b.reshape(y, [x.size(0), x.size(1), -1, 2])
        assert heads.shape == (None, None, 4, 2)
        rows = b.reshape(heads, [x.size(1) * x.size(0), 8])
        return b.op(tf.Tanh, b.reshape(rows, [x.size(0), -1, 8]))

    module = module_of(graph, normal(2, 3, 8), dynamic=(0, 1))
    pipeline.compile_for(module)
    assert not {"tfl.shape", "tfl.reshape"} & set(op_names(module))
