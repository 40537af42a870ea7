"""All our use of llvmlite: what the host is, text to machine code, and machine code to memory."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from tensorkiln.runtime.native.targets import Target, best_target


class Processor(NamedTuple):
    triple: str
    name: str
    features: str  # As "+avx2,-avx512f".

    @property
    def target(self) -> Target:
        return best_target({flag[1:] for flag in self.features.split(",") if flag[:1] == "+"})

    def machine(self) -> Any:
        """Returns a target machine at -O1, since kernels come scheduled and unrolled."""
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(
            self.name, self.features, opt=1, reloc="pic", codemodel="small", jit=True
        )

    def compile(self, text: str) -> bytes:
        with binding.create_context() as context, binding.parse_assembly(text, context) as module:
            module.triple = self.triple
            module.verify()
            code: bytes = self.machine().emit_object(module)
        return code


class Loaded:
    """An object file in executable memory, for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        # Code reaches its constants by 32-bit offsets. LLVM's own memory manager may map the two
        # further apart in a crowded process, and then aborts; llvmlite's reserves one block.
        empty = binding.parse_assembly("")
        self._engine = binding.create_mcjit_compiler(empty, host().machine(), use_lmm=True)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        address: int = self._engine.get_function_address(function)
        return address


VERSION = llvmlite.__version__


@cache
def host() -> Processor:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple = binding.get_process_triple()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system.
        features = ""
    if triple.startswith(("aarch64", "arm64")):
        features += ",+neon,+dotprod" if "apple" in triple else ",+neon"
    return Processor(triple, binding.get_host_cpu_name(), features.lstrip(","))
