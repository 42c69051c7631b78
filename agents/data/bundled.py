"""The small real data sets that ship inside scikit-learn."""

from typing import Any

import numpy as np

from ...network.errors import InputError
from .dataset import Task
from .prepared import Prepared
from .rows import Rows


def _load(name: str, **options: Any) -> Any:
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(**options)


class Digits(Prepared):
    """1,797 images of 8 × 8 pixels from 0 to 16, labelled 0 to 9 (Alpaydin and Kaynak)."""

    kind = "digits"

    def read(self, task: Task) -> Rows:
        data = _load("digits")
        return Rows("`digits`", data.data, data.target)


class BreastCancer(Prepared):
    """569 tumours with 30 measurements each, benign or malignant (Wolberg, Street and Mangasarian)."""

    kind = "breast_cancer"

    def read(self, task: Task) -> Rows:
        data = _load("breast_cancer")
        return Rows("`breast_cancer`", data.data, np.asarray(data.target_names, str)[data.target])


class Diabetes(Prepared):
    """442 patients with 10 measurements each, and their disease a year on (Efron, Hastie, Johnstone and Tibshirani)."""

    kind = "diabetes"

    def read(self, task: Task) -> Rows:
        if task != "real":
            raise InputError("`diabetes` has real targets and no labels; use `least_squares`")
        data = _load("diabetes")
        return Rows("`diabetes`", data.data, data.target)
