"""A Numba compiler pipeline that optimises a kernel and generates its machine code once.

Numba compiles each function that a kernel calls, including its own ``min`` and ``np.empty``, as a separate library: it
optimises the module, generates machine code, and then links the LLVM IR into the caller and repeats both steps. That
machine code is never executed. This pipeline keeps such libraries as IR.

This module uses private Numba APIs, so requirements.txt caps the Numba version and tests/_compute checks each API.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numba
from llvmlite.binding import ModuleRef
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import cpu_target

from sipcv._compute.gc_control import suspend_gc

_WRAPPER_PREFIX = "_ZN7cpython"
# Earlier versions share one pass manager between the functions of a module.
_HAS_PASS_MANAGER_PER_FUNCTION = numba.version_info.short >= (0, 62)


class _KernelLibrary(JITCodeLibrary):
    """Code library that remains LLVM IR unless it has a wrapper through which Python can call it."""

    def _has_wrapper(self) -> bool:
        return any(function.name.startswith(_WRAPPER_PREFIX) for function in self._final_module.functions)

    def _optimize_functions(self, module: ModuleRef) -> None:
        if not _HAS_PASS_MANAGER_PER_FUNCTION:
            super()._optimize_functions(module)
            return
        # Numba would also build a pass manager for each declaration.
        module.data_layout = self._codegen._data_layout
        definitions = [function for function in module.functions if not function.is_declaration]
        super()._optimize_functions(SimpleNamespace(functions=definitions))

    def _optimize_final_module(self) -> None:
        if self._has_wrapper():
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._has_wrapper():
            super()._finalize_final_module()
        else:
            self._finalized = True


def _set_environment(codegen: JITCPUCodegen, name: str, environment: object) -> None:
    """Store the pointer to a function's Python constants, unless the function has no machine code to hold it."""
    if codegen._engine.is_symbol_defined(name):
        JITCPUCodegen.set_env(codegen, name, environment)


class KernelCompiler(Compiler):
    """Pipeline that uses `_KernelLibrary` for a kernel and for every function that is compiled on its behalf."""

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        codegen = self.state.targetctx.codegen()
        if codegen._library_class is _KernelLibrary:  # The caller is another kernel.
            return super().compile_extra(function)
        # The temporary patch is thread-safe, because Numba holds its compiler lock throughout.
        vars(codegen).update(_library_class=_KernelLibrary, set_env=partial(_set_environment, codegen))
        # Numba generates a C wrapper for its own overloads, although only compiled code calls them.
        vars(cpu_target.target_context).update(create_cfunc_wrapper=lambda *arguments: None)
        try:
            with suspend_gc():  # Most of the compiler's objects are live until it returns.
                return super().compile_extra(function)
        finally:
            del vars(codegen)["_library_class"]
            del vars(codegen)["set_env"]
            del vars(cpu_target.target_context)["create_cfunc_wrapper"]
