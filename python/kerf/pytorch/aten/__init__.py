"""The table from ATen's ops to the graph dialect. Each module here fills in one part of it."""

from kerf.pytorch.aten import (  # noqa: F401
    attention,
    convolutions,
    elementwise,
    layers,
    lookups,
    products,
    reductions,
    shapes,
)
from kerf.pytorch.aten.table import TABLE, Call

__all__ = ["TABLE", "Call"]
