"""Compiles and runs written StableHLO on XLA."""

import jax
import numpy as np
from jax.extend import backend as backends
from jax.extend import mlir as extended
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo


def compile_on_xla(content, *inputs, optimized=False):
    """A function of arrays, from text or bytecode, for inputs of the shapes of `inputs`."""
    with mlir.make_ir_context() as context, ir.Location.unknown():
        if content.startswith(b"ML\xefR"):
            module = stablehlo.deserialize_portable_artifact(context, content)
        else:
            module = ir.Module.parse(content.decode())
        main = ir.SymbolTable(module.operation)["main"]
        types = list(map(_type, inputs))
        if types != list(main.type.inputs):
            module = _refined(module, main, types)
        backend = backends.get_backend("cpu")
        options = backends.get_compile_options(1, 1)
        options.executable_build_options.debug_options.xla_backend_optimization_level = (
            3 * optimized
        )
        bytecode = mlir.module_to_bytecode(module)
        executable = backend.compile_and_load(bytecode, backend.devices()[:1], options)

    def call(*arrays):
        with jax.enable_x64():
            return list(map(np.asarray, executable.execute(list(map(jax.device_put, arrays)))))

    return call


def run_on_xla(content, *inputs):
    inputs = list(map(np.asarray, inputs))
    return compile_on_xla(content, *inputs)(*inputs)


def _type(array):
    return ir.RankedTensorType.get(array.shape, mlir.dtype_to_ir_type(array.dtype))


def _refined(module, main, types):
    """As JAX and TensorFlow do it: a new `main` of fixed shapes calls the dynamic one."""
    main.attributes["sym_name"] = ir.StringAttr.get("open_main")
    main.attributes["sym_visibility"] = ir.StringAttr.get("private")
    with ir.InsertionPoint(module.body):
        wrapper = func.FuncOp("main", (types, main.type.results))
    with ir.InsertionPoint(wrapper.add_entry_block()):
        opened = list(map(stablehlo.convert, main.type.inputs, wrapper.arguments))
        func.ReturnOp(func.CallOp(main.type.results, "open_main", opened).results)
    return ir.Module.parse(extended.refine_polymorphic_shapes(mlir.module_to_bytecode(module)))
