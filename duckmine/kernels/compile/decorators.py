"""How every kernel is compiled: without the GIL, and once per installation."""

import glob
import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from duckmine.kernels.compile.pipelines import PASTING, ROLLED
from duckmine.runtime.forking import hold_while_forking
from duckmine.runtime.job import checkpoint, current_job

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from|import) (duckmine\.kernels[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)

Function = TypeVar("Function", bound=Callable[..., Any])


# With numpy's arithmetic, division by zero gives inf or NaN, which lets loops vectorise.
_compile: Any = partial(cast(Any, numba.njit), nogil=True, error_model="numpy", no_cfunc_wrapper=True)


@cache
def source_digest(path: Path) -> bytes:
    """Changes with the file, and with every kernel file that it imports."""
    source = path.read_bytes()
    return hashlib.sha256(source + b"".join(map(source_digest, _imported_kernel_files(source)))).digest()


def _imported_kernel_files(source: bytes) -> list[Path]:
    """A name after `import` may be a module or a member of one."""
    modules = []
    for package, names in _IMPORT.findall(source.decode()):
        modules += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    files = (_PACKAGE.parent / f"{module.replace('.', '/')}.py" for module in modules)
    return [file for file in files if file.is_file()]


class _GivenFolder(UserProvidedCacheLocator):
    """numba passes over a `NUMBA_CACHE_DIR` that it cannot write to, even if an image has put the kernels there."""

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_dir():
            super().ensure_cache_path()


class _Storage(CompileResultCacheImpl):
    _locator_classes: Any = (_GivenFolder, *CompileResultCacheImpl._locator_classes)

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = Path(function.__code__.co_filename)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        """numba writes its index first and reuses file names, so on a full disk a new index would name old code."""
        python = f"py{sys.version_info.major}{sys.version_info.minor}{abiflags}"
        return f"{fullname}-{python}-{source_digest(self._source).hex()[:16]}"


class _QuickCache(FunctionCache):
    """Before it loads anything, numba's own imports all that it could compile: a third of a new process's first call.

    Code that is already compiled needs only the allocator.
    """

    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba watches only the function's own file, so after an upgrade it would run old code of the kernels it calls.
        self._cache_file._source_stamp = source_digest(Path(function.__code__.co_filename))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except OSError:
            return None
        except Exception:  # unpickling can raise anything, as for a class that has since been renamed
            self._remove_files(lambda name: True)
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        self._remove_files(lambda name: not name.startswith(self._impl.filename_base))
        with suppress(Exception):  # the folder is read-only or full, and the kernel works all the same
            super().save_overload(sig, data)

    def _remove_files(self, is_stale: Callable[[str], bool]) -> None:
        """Among this kernel's files, from all versions of its source."""
        kernel_name = self._impl.filename_base.rpartition("-")[0]
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{glob.escape(kernel_name)}-*.nb[ic]"):
                if is_stale(path.name):
                    path.unlink(missing_ok=True)


def cache_folder() -> Path | None:
    """Where compiled kernels are saved; None if no folder can be written."""
    with suppress(RuntimeError):
        folder = Path(_QuickCache(cache_folder).cache_path)
        if os.access(folder, os.W_OK):
            return Path(__file__).parents[1] if folder.name == "__pycache__" else folder.parent
    return None


def _cached(function: Function, **options: Any) -> Function:
    """numba's cache is beside the source, or else in the user's folder. With neither, each process compiles."""
    compiled = _compile(function, **options)
    with suppress(RuntimeError):
        compiled._cache = _QuickCache(function)
    return compiled


def kernel(function: Function) -> Function:
    return _cached(function)


def inline(function: Function) -> Function:
    """A small helper that is pasted into the kernels that call it."""
    return _compile(function, forceinline=True)


def borrowing_kernel(function: Function) -> Function:
    """A kernel that counts no references to its arrays, and so can neither allocate nor return one.

    Reading a field of a named tuple otherwise costs two atomic operations on memory that all threads share.
    """
    return _cached(function, _nrt=False)


def long_kernel(function: Function) -> Function:
    """A borrowing kernel of so many loops that unrolling them would double the time that LLVM takes."""
    return _cached(function, _nrt=False, pipeline_class=ROLLED)


def borrowing_inline(function: Function) -> Function:
    """Makes a helper that only kernels can call, as a wrapper for Python would double the time to compile it."""
    return _compile(function, forceinline=True, _nrt=False, no_cpython_wrapper=True, pipeline_class=PASTING)


class _Compiling(event.Listener):
    """Hears of each function that is not in numba's cache. numba compiles on one thread at a time."""

    depth = 0

    def on_start(self, _: event.Event) -> None:
        self.depth += 1
        if self.depth == 1 and (progress := current_job().progress):  # the user's own functions have no job
            progress.announce_compiling()
            checkpoint()  # deeper down, numba would take the cancellation for a typing error

    def on_end(self, _: event.Event) -> None:
        self.depth -= 1


event.register("numba:compile", _Compiling())
hold_while_forking(global_compiler_lock)
