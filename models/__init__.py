"""The detectors: arrays in, arrays out. Each is imported on first use, as torch is slow."""

lazy from oddwatch.models.l0ae import L0AE
lazy from oddwatch.models.mmod.estimator import MMOD
lazy from oddwatch.models.online import OnlineL0AE, OnlineMMOD

__all__ = ["L0AE", "MMOD", "OnlineL0AE", "OnlineMMOD"]
