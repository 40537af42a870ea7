import pytest

from support.mlir import assert_same_values, op_names, run_passes
from tensorkiln.errors import ModelError

T = "tensor<2xf32>"


def calling_twice(name, callee):
    return f"""
    func.func {"" if name == "f0" else "private"} @{name}(%x: {T}) -> {T} {{
      %0 = func.call @{callee}(%x) : ({T}) -> {T}
      %1 = func.call @{callee}(%0) : ({T}) -> {T}
      return %1 : {T}
    }}"""


def doubling(depth):
    leaf = f"""
    func.func private @f{depth}(%x: {T}) -> {T} {{
      %0 = "tfl.sin"(%x) : ({T}) -> {T}
      return %0 : {T}
    }}"""
    return "".join(calling_twice(f"f{n}", f"f{n + 1}") for n in range(depth)) + leaf


def test_nested_calls_are_expanded_and_their_callees_removed():
    module = assert_same_values(doubling(3), "inline")
    assert op_names(module) == ["tfl.sin"] * 8
    assert list(module.symbols()) == ["f0"]


def test_exponential_growth_is_refused_before_it_starts():
    with pytest.raises(ModelError, match="expand to more than"):
        run_passes(doubling(40), "inline")


def test_recursion_is_refused():
    with pytest.raises(ModelError, match="recurse"):
        run_passes(calling_twice("f0", "f0"), "inline")
