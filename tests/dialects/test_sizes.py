import numpy as np
import pytest

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.func import Func, Return
from tensorkiln.dialects.sizes import sizes_in, window_edges
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import I8, I32, Module, Tensor


def computed(formula, *numbers):
    """The sizes that `formula` gives, where the model alone knows `numbers`."""
    function = Func.empty("main", [Tensor((), I32)] * len(numbers))
    sizes = formula(*map(b.Expr, function.arguments))
    function.body.block.append(Return([b.tensor(size, I32).value for size in sizes]))
    return list(map(int, Evaluator(Module.of(function)).call("main", list(np.int32(numbers)))))


def test_entries_are_taken_from_before_they_were_packed():
    def unpacked(m, n):
        rows = b.concat([b.reshape(b.vector([m, 3]), [1, 2]), b.stack([[4, n]])], 0)
        first, second, third, last = sizes = sizes_in(rows.value)
        assert (first.value, second, third, last.value) == (m.value, 3, 4, n.value)
        return sizes

    assert computed(unpacked, 7, 9) == [7, 3, 4, 9]


def test_a_narrowing_cast_and_columns_are_not_looked_through():
    def unpacked(m, n):
        pair = b.vector([m, n])
        return sizes_in(b.cast(pair, I8).value) + sizes_in(b.stack([pair, -pair], 1).value)

    assert computed(unpacked, 300, 2) == [44, 2, 300, -300, 2, -2]


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_same_padding_of_a_dynamic_size_is_that_of_a_fixed_one(stride):
    window = Window([3], [stride], Padding.SAME)
    for size in range(1, 9):
        assert computed(lambda n: window_edges(window, [n])[0], size) == [*window.pads([size])[0]]
