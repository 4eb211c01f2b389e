"""The one way loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


class _QuickCache(FunctionCache):
    """Before it loads any cached code, Numba imports its whole compiler. The code needs only the runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return super().load_overload(sig, _Ready(target_context))


class _Ready:
    """A Numba context that takes itself to be up to date. Compiling refreshes the real one."""

    def __init__(self, context: Any) -> None:
        self.context = context

    def refresh(self) -> None:
        """Nothing is about to be compiled."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)


def compiled(function: F) -> F:
    """Compile with Numba, releasing the GIL and keeping the machine code between runs."""
    dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # neither the install nor the home folder is writable
        dispatcher._cache = _QuickCache(function)
    return cast(F, dispatcher)
