"""Compiles runs of tfl ops to vector code for this CPU. docs/native.md has the ideas.

support/ says which ops have kernels. lowering/ gives each tensor a view of the arena and each
op its kernels/, which are written with builder.py. plan.py links them, cache.py keeps the result
and program.py calls it, on the threads of pool.py.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tensorkiln.dialects.func import Func
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.formats.mapping import release
from tensorkiln.ir import Array
from tensorkiln.runtime.native.support import check_function, supports

if TYPE_CHECKING:
    from tensorkiln.runtime.native.image import Extents, Image
    from tensorkiln.runtime.native.program import Program, StatefulProgram

__all__ = ["compile_function", "compile_stateful", "is_available", "require", "supports"]


def is_available() -> bool:
    return find_spec("llvmlite") is not None


def require() -> None:
    if not is_available():
        raise UsageError("the native engine needs llvmlite: pip install 'tensorkiln[native]'")


def compile_function(function: Func, threads: int = 1, extents: Extents | None = None) -> Program:
    """Compiles a function that holds only constants, and ops of which `supports` is true.

    `extents` has the dynamic sizes of a function that runtime/padding has made.
    """
    require()
    from tensorkiln.runtime.native import cache, llvm
    from tensorkiln.runtime.native.program import Program

    key = cache.key_of(function, llvm.host(), extents)
    image = cache.read(key) or _compiled(key, [function], 0, extents)
    return Program(image, list(function.body.walk()), threads)


def compile_stateful(
    file: Array, read: Callable[[], tuple[Sequence[Func], int]], threads: int = 1
) -> StatefulProgram:
    """Compiles the functions in a file's bytes. They are not even read if the cache has them.

    `read` also returns how many first arguments are one state, which they update in place.
    """
    require()
    from tensorkiln.runtime.native import cache, llvm
    from tensorkiln.runtime.native.program import StatefulProgram

    key = cache.key_of_file(file, llvm.host())
    release(file)  # Or it would be resident beside its packed weights.
    image = cache.read(key) or _compiled(key, *read())
    release(file)
    return StatefulProgram(image, threads)


def _compiled(
    key: bytes, functions: Sequence[Func], kept: int, extents: Extents | None = None
) -> Image:
    from tensorkiln.runtime.native import cache, llvm
    from tensorkiln.runtime.native.image import Image, return_heap
    from tensorkiln.runtime.native.lowering import lower

    for function in functions:
        check_function(function)  # One that is in the cache has passed before.
    try:
        text, constants, layout = lower(functions, llvm.host().target, kept, extents)
    except MemoryError:
        raise ModelError("its tensors are too large for the native engine") from None
    image = Image(llvm.host().compile(text), constants, layout)
    cache.write(key, image)
    return_heap(len(constants))
    has_tables = layout.tables < len(constants)  # From the cache, they take no memory.
    return (has_tables and cache.read(key)) or image
