"""Two ways to spend less time in LLVM, which keep each function's first compile under ten seconds."""

from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _PastedLibrary(JITCodeLibrary):
    """Leaves a helper to be optimised and made into machine code with the kernel that it is pasted into."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "available_externally")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _RolledLibrary(JITCodeLibrary):
    """Optimises once, and unrolls no loop."""

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_unrolling, options.loop_interleaving = True, False, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


def _compiler_into(library: type[JITCodeLibrary]) -> type[Compiler]:
    class IntoLibrary(Compiler):
        def define_pipelines(self) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
            self.state.library.enable_object_caching()
            return super().define_pipelines()

    return IntoLibrary


PASTING, ROLLED = _compiler_into(_PastedLibrary), _compiler_into(_RolledLibrary)
