"""Turns LLVM's text into object code with numba's code generator, on any number of threads at once.

It calls the generator directly, since the kernels are LLVM already: `cfunc` would add type inference that
takes longer than the compilation, and a cache that cannot tell when an emitter has changed.
"""

import ctypes
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi
from numba.core.codegen import JITCPUCodegen

from .machine import processor

# Higher levels take longer, and make no kernel faster. Lower ones leave invariants inside the loops.
_LEVEL = 1

binding.initialize_native_asmparser()  # for the instructions that kernels spell out


class _Codegen(JITCPUCodegen):  # type: ignore[misc]
    def _get_host_cpu_name(self) -> str:
        return processor().name

    def _get_host_cpu_features(self) -> str:
        return processor().features


_idle: list[_Codegen] = []  # each serves one thread at a time


def object_code(text: str) -> bytes:
    """Each function is only simplified, since the kernels have done their own vectorising and unrolling."""
    try:
        codegen = _idle.pop()
    except IndexError:
        codegen = _Codegen("crosskern")
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = processor().triple, codegen._data_layout
        module.verify()
        for function in module.functions:
            if not function.is_declaration:
                with codegen._pass_builder(opt=_LEVEL) as builder, builder.getFunctionPassManager() as passes:
                    _unlocked("RunNewFunctionPassManager")(passes, function, builder)
        code = _emitted(codegen._tm, module)
    _idle.append(codegen)
    return code


def _unlocked(name: str) -> Any:
    """One of llvmlite's calls, less its global lock: no other thread has this generator or context."""
    return getattr(ffi.lib, f"LLVMPY_{name}")._cfn


def _emitted(machine: Any, module: Any) -> bytes:
    with ffi.OutputString() as error:
        if not (buffer := _unlocked("TargetMachineEmitToMemory")(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
