"""The one way loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile with Numba, releasing the GIL and keeping the machine code between runs."""
    try:
        return cast(F, numba.njit(function, cache=True, nogil=True))
    except RuntimeError:  # neither the install nor the home folder is writable
        return cast(F, numba.njit(function, nogil=True))
