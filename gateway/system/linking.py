"""Spares numba the work on a kernel that is only called by other kernels.

Left alone, it gives each a Python wrapper, optimises it with all that it calls, and makes machine
code of it, only to do so again in every caller. Here a callee stays as LLVM IR, and that work is
done once, for the kernel that Python calls.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite.binding import Linkage
from numba import types
from numba.core import codegen, compiler, registry

# Lowering spells out a record's every field for debugging messages that it then drops.
types.Record.__repr__ = functools.cache(types.Record.__repr__)


_MANGLED = "_ZN"  # how the name of every compiled Python function starts


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """As numba does, but it also builds a pipeline for each mere declaration."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _Fragment(_Library):
    """One function, which has neither its callees linked in nor any machine code."""

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """numba's would be dropped if nothing linked so far called it, as behind a dead branch."""
        return self._final_module


class _Whole(_Library):
    """A kernel with its wrapper, and a private copy of every function that it can reach."""

    def finalize(self) -> None:
        libraries = self._linking_libraries
        for library in libraries:  # which grows
            if isinstance(library, _Fragment):
                libraries += [each for each in library._linking_libraries if each not in libraries]
        libraries.sort(key=lambda each: not isinstance(each, _Fragment))  # callers first
        self._exported = {f.name for f in self._final_module.functions if not f.is_declaration}
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.is_declaration and function.name.startswith(_MANGLED):
                raise RuntimeError(f"{function.name} was not linked in")  # a call would crash
            if not function.is_declaration and function.name not in self._exported:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        flags = self.state.flags
        flags.no_compile = flags.no_cpython_wrapper
        kind = _Fragment if flags.no_compile else _Whole
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Callee(registry.CPUDispatcher):  # type: ignore[misc]
    """With no entry point to know an overload by, callers use its descriptor."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Each constant argument would otherwise get a compilation of its own."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])

    def get_overload(self, arguments: Any) -> Any:
        return self.overloads[tuple(arguments)].fndesc


class Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    """Python calls this, and other kernels call its `callee`."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cfunc_wrapper": True}
        unfinished = options | {"no_cpython_wrapper": True}
        self.callee = _Callee(function, targetoptions=unfinished, pipeline_class=_Compiler)
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)
