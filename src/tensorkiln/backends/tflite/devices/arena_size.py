"""The size of the whole arena that TFLite Micro needs for a file, on any of its kernels.

    | head: tensors and scratch buffers ->            <- tail: records and persistent buffers |

Until the model is planned, the head holds the planner's own tables and each kernel's temporaries.
The sizes of records are for 64-bit pointers, and so bound those of a microcontroller.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.analysis import size_in_bytes
from tensorkiln.backends.tflite.devices.arena import planned_bytes
from tensorkiln.backends.tflite.devices.micro_kernels import (
    Kernels,
    aligned,
    persistent_bytes,
    scratch_buffers,
)
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, functions
from tensorkiln.dialects.tfl import conventions
from tensorkiln.formats.flatbuffer import Record
from tensorkiln.formats.tflite import container
from tensorkiln.formats.tflite.wiring import MEMORY_PLAN, UNPLANNED
from tensorkiln.frontends.tflite.tensors import Buffers, element_coded
from tensorkiln.ir import Module, Op, Tensor, Value

ALLOCATOR_BYTES = 1024  # With room for one that records, and for aligning the arena.
SUBGRAPH_BYTES, TENSOR_BYTES, INTERFACE_TENSOR_BYTES, VARIABLE_BYTES = 32, 24, 144, 48
TABLE_ENTRY_BYTES, PLANNED_BUFFER_BYTES, SCRATCH_REQUEST_BYTES = 32, 40, 16
TEMPORARY_TENSOR_BYTES, ZERO_POINT_BYTES = 128, 4


def arena_size(module: Module, content: bytes) -> int:
    """Returns a size that suffices for the file `content`, from which `module` was imported."""
    model, _ = container.read_model(memoryview(content))
    buffers = Buffers(model["buffers"])
    tensors = [tensor for subgraph in model["subgraphs"] for tensor in subgraph["tensors"]]
    offsets = _offline_offsets(model, buffers) or [UNPLANNED] * len(tensors)
    in_arena = [(x, at) for x, at in zip(tensors, offsets) if not len(buffers.data(x["buffer"]))]
    offline = max((at + _tensor_bytes(x) for x, at in in_arena if at != UNPLANNED), default=0)
    online = [x for x, at in in_arena if at == UNPLANNED]
    ops = [op for op in module.walk() if isinstance(op, tfl.TflOp) and _has_kernel(op)]

    main = entry_function(module)
    records = (
        ALLOCATOR_BYTES
        + SUBGRAPH_BYTES * len(model["subgraphs"])
        + TENSOR_BYTES * len(tensors)
        + INTERFACE_TENSOR_BYTES * (len(main.arguments) + len(main.returned))
        + sum(_tensor_bytes(x) for x in online if x["is_variable"])
        + sum(VARIABLE_BYTES + aligned(size) for size in resource_variables(module).values())
    )

    def needed(kernels: Kernels) -> int:
        scratch = [scratch_buffers(op, kernels) for op in ops]
        requests = sum(map(len, scratch))
        tables = TABLE_ENTRY_BYTES * (len(tensors) + requests)
        tables += PLANNED_BUFFER_BYTES * (len(in_arena) + requests)
        setup = max([tables, *map(_temporaries, ops)]) + SCRATCH_REQUEST_BYTES * (requests + 12)
        # What the offline plan leaves out fits above it, at the worst.
        if online:
            head = offline + _online_bytes(module, main, kernels)
        else:
            head = offline + max((sum(map(aligned, each)) for each in scratch), default=0)
        return max(setup, head) + records + sum(persistent_bytes(op, kernels) for op in ops)

    return aligned(max(map(needed, Kernels)))


def entry_function(module: Module) -> Func:
    """Returns the function of a file's first subgraph, the only one that Micro invokes."""
    facts = ((each, each.attributes.get(conventions.SUBGRAPH, {})) for each in functions(module))
    return next(function for function, subgraph in facts if subgraph.get("index") == 0)


def resource_variables(module: Module) -> dict[tuple[str, str], int]:
    """Returns the bytes of each resource variable, by its container and name."""
    sizes: dict[tuple[str, str], int] = {}
    for op in module.walk():
        if isinstance(op, tfl.VarHandle):
            sizes.setdefault((op.container, op.shared_name), 0)
        elif isinstance(op, tfl.AssignVariable):
            handle, value = op.inputs
            key = "", str(len(sizes))  # A handle that a loop carries has no name.
            if isinstance(handle.op, tfl.VarHandle):
                key = handle.op.container, handle.op.shared_name
            sizes[key] = max(sizes.get(key, 0), size_in_bytes(value))
    return sizes


def _has_kernel(op: Op) -> bool:
    return op.constant is None and not op.is_terminator and not isinstance(op, tfl.Variable)


def _online_bytes(module: Module, main: Func, kernels: Kernels) -> int:
    """Returns the planned bytes. Initializers run inside `main`; unreachable code is all live."""
    called = {op.session_init_function for op in main.walk() if isinstance(op, tfl.CallOnce)}
    head, unreachable = planned_bytes(main, kernels), 0
    for function in functions(module):
        if function.sym_name in called:
            head += planned_bytes(function, kernels)
        elif function is not main:
            ops = list(function.walk())
            values = [x for op in ops for each in op.regions for x in each.block.arguments]
            values += [x for op in ops if op.constant is None for x in op.results]
            scratch = [size for op in ops for size in scratch_buffers(op, kernels)]
            unreachable += sum(map(aligned, [*map(size_in_bytes, values), *scratch]))
    return max(head, unreachable)


def _temporaries(op: Op) -> int:
    """Returns the bytes of up to two copies of its tensors' descriptions, as `Prepare` makes."""
    elements = [tfl.quantized_element(x) for x in (*op.inputs, *op.results)]
    zero_points = sum(element.scales.size for element in elements if element)
    return 2 * (TEMPORARY_TENSOR_BYTES * len(elements) + ZERO_POINT_BYTES * zero_points)


def _offline_offsets(model: Record, buffers: Buffers) -> list[int]:
    """Returns each tensor's offset, where a compiler such as Vela has planned the arena."""
    plans = [buffers.data(x["buffer"]) for x in model["metadata"] if x["name"] == MEMORY_PLAN]
    return np.frombuffer(plans[-1], "<i4")[3:].tolist() if plans else []


def _tensor_bytes(tensor: Record) -> int:
    type = Tensor(tuple(tensor["shape"] or ()), element_coded(tensor["type"]))
    return aligned(size_in_bytes(Value(type)))
