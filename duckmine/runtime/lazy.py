"""numpy and pyarrow, imported on first use, so that declaring the functions costs no start-up time."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["np", "pa", "pc"]


class _LazyModule:
    # importlib.util.LazyLoader is not thread-safe before Python 3.12.3.
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
else:
    np = _LazyModule("numpy")
    pa = _LazyModule("pyarrow")
    pc = _LazyModule("pyarrow.compute")
