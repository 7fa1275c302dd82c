"""Compiles numeric loops with Numba, so that users need no compiler."""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# A part of a kernel. It allocates nothing, so it can skip counting references to each array,
# which would cost more than its work.
helper: Callable[[Function], Function] = register_jitable(
    _nrt=False, forceinline=True, error_model="numpy"
)


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on first use, and cache it on disk if any place is writable.

    Numba notices edits only in the kernel's own file. Its name in the cache therefore covers the
    files of its package from which it imports functions or classes.
    """
    imported = filter(callable, function.__globals__.values())
    modules = {inspect.getmodule(each) for each in imported} - {inspect.getmodule(function)}
    package = function.__globals__["__package__"]
    files = sorted(
        inspect.getfile(each) for each in modules if each and each.__package__ == package
    )
    digest = zlib.crc32(b"".join(Path(file).read_bytes() for file in files))
    function.__qualname__ += f"_{digest:08x}"
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True, **options))
    except RuntimeError:
        return cast(Function, numba.njit(function, nogil=True, **options))


def lean_kernel(function: Function) -> Function:
    """A kernel that, like a helper, allocates nothing. It is quicker to compile and to call."""
    return kernel(function, _nrt=False, no_cfunc_wrapper=True, error_model="numpy")
