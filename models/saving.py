"""Estimators that save to one safetensors file, of arrays and JSON. Loading runs no code."""

import json
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

VERSION = 1


class SavableEstimator(BaseEstimator):
    """Stores the parameters and the fitted attributes, whose names end in an underscore."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted estimator to a file."""
        check_is_fitted(self)
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        arrays = {
            name: np.ascontiguousarray(value)
            for name, value in fitted.items()
            if isinstance(value, np.ndarray) and value.dtype != object
        }
        meta = {
            "version": VERSION,
            "estimator": type(self).__name__,
            "parameters": self.get_params(),
            "fitted": {name: value for name, value in fitted.items() if name not in arrays},
        }
        text = json.dumps(meta, default=lambda value: value.tolist())
        Path(path).write_bytes(save(arrays, {"oddwatch": text}))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read an estimator that `save` wrote. Raises ValueError for any other file."""
        try:
            with safe_open(path, "numpy") as file:
                meta = json.loads((file.metadata() or {})["oddwatch"])
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError) as error:
            raise ValueError(f"{path} is not a saved oddwatch estimator.") from error
        if meta["version"] > VERSION:
            raise ValueError(f"{path} was saved by a newer oddwatch. Upgrade to load it.")
        if meta["estimator"] != cls.__name__:
            raise ValueError(f"{path} holds {meta['estimator']}, not {cls.__name__}.")
        estimator = cls(**meta["parameters"])
        for name, value in (meta["fitted"] | arrays).items():
            # The only lists are column names, which scikit-learn keeps as arrays of objects.
            setattr(estimator, name, np.array(value, object) if isinstance(value, list) else value)
        return estimator
