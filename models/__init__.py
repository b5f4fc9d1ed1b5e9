"""The detectors: arrays in, arrays out. Each is imported on first use, as torch is slow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oddwatch.models.l0ae import L0AE
    from oddwatch.models.mmod.estimator import MMOD
    from oddwatch.models.online import OnlineL0AE, OnlineMMOD

__all__ = ["L0AE", "MMOD", "OnlineL0AE", "OnlineMMOD"]

_HOMES = {"L0AE": "l0ae", "MMOD": "mmod.estimator", "OnlineL0AE": "online", "OnlineMMOD": "online"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
