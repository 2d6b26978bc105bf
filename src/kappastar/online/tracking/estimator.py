"""The likelihood's tracker, with scikit-learn's conventions. That library is not needed.

scikit-learn's checks look for certain words in error messages, so some here use its wording.
"""

import inspect
import math
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.labels import Labels
from kappastar.online.tracking.alignment import by_position, column_labels, stream_labels
from kappastar.online.tracking.mean import MovingMean
from kappastar.online.tracking.reading import LOUDEST, QUIETEST
from kappastar.online.tracking.tables import numbers
from kappastar.online.tracking.tracker import Tracker

# The tracker sees differences, which can be larger than any entry, or much smaller.
_LARGEST, _SMALLEST = LOUDEST / 10, QUIETEST * 1e5
_NAMES_SHOWN = 5


class NotFitted(InputError, AttributeError):
    """The estimator has seen no data."""


class OnlineCovariance:
    """The mean and covariance of the next row of a stream that drifts, with no rate to tune.

    Rows are in time order, and how they are split among calls makes no difference. The covariance
    is that of the errors of `location_` as a forecast, so it is the identity until a row differs
    from the first.

    Args:
        family: The covariance's structure, such as "full", "diagonal", "block:8" or "kron:8x8".
        assume_centered: The mean is zero, and is not followed.
        max_condition: A cap on the covariance's condition number.

    Attributes:
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if the first data was a frame and they are strings.
        n_samples_seen_: The number of rows so far.
    """

    def __init__(
        self,
        family: str | Family = "full",
        *,
        assume_centered: bool = False,
        max_condition: float | None = None,
    ) -> None:
        self.family = family
        self.assume_centered = assume_centered
        self.max_condition = max_condition

    def fit(self, X: Any, y: None = None) -> Self:
        """Forget all data so far, and learn from the rows of X. y is ignored."""
        rows = _rows(X)
        self._start(rows.shape[1], column_labels(X))
        return self._learn(rows)

    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Learn from further rows. Bad data raises `InputError`, and changes nothing."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        rows, self._labels = self._matching(X)
        return self._learn(rows)

    @property
    def metric_(self) -> FamilyMetric:
        """The covariance in its family's factors, for sizes at which a dense one is too large."""
        metric = self._fitted()._tracker.metric
        assert metric is not None
        return metric

    @property
    def location_(self) -> Array:
        mean = self._fitted()._mean
        return mean.value if mean else np.zeros(self.n_features_in_)

    @property
    def covariance_(self) -> Array:
        return self.metric_.toarray()

    @property
    def precision_(self) -> Array:
        return symmetric_part(self.metric_.solve(np.eye(self.n_features_in_)))

    def get_precision(self) -> Array:
        return self.precision_

    def mahalanobis(self, X: Any) -> Array:
        """The squared Mahalanobis distance of each row from `location_`."""
        errors = self._fitted()._matching(X)[0] - self.location_
        return np.asarray(np.vecdot(errors, self.metric_.solve(errors.T).T))

    def score(self, X: Any, y: None = None) -> float:
        """The mean Gaussian log-likelihood of the rows of X, from which nothing is learnt."""
        square = float(self.mahalanobis(X).mean())
        return -(square + self.metric_.logdet() + self.n_features_in_ * math.log(2 * math.pi)) / 2

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """They take effect at the next `fit`."""
        if unknown := params.keys() - (known := self.get_params()):
            raise InputError(
                f"there is no parameter {min(unknown)!r}. Choose from: {', '.join(known)}"
            )
        vars(self).update(params)
        return self

    def _fitted(self) -> Self:
        if not self.__sklearn_is_fitted__():
            raise NotFitted("this OnlineCovariance has seen no data; call fit or partial_fit")
        return self

    def _start(self, size: int, labels: Labels | None) -> None:
        self._tracker = Tracker(
            self.family, loss="likelihood", max_condition=self.max_condition, size=size
        )
        self._labels, self._centered = labels, self.assume_centered
        self._mean: MovingMean | None = None
        self.n_features_in_, self.n_samples_seen_ = size, 0
        vars(self).pop("feature_names_in_", None)
        if labels and all(isinstance(label, str) for label in labels):
            self.feature_names_in_: NDArray[np.object_] = np.array(labels, dtype=object)

    def _learn(self, rows: Array) -> Self:
        for x in rows:
            if self._centered:
                self._tracker.update(x)
            elif self._mean is None:
                self._mean = MovingMean.at(x)
            else:
                mean = self._mean.after(x, self.metric_)
                self._tracker.update(x - self._mean.value)
                self._mean = mean
            self.n_samples_seen_ += 1
        return self

    def _matching(self, X: Any) -> tuple[Array, Labels | None]:
        """The rows of X, and the stream's labels: those of the first frame, which X must have."""
        given = column_labels(X)
        known = stream_labels(self._labels, given, has_order=True)
        if given and known and not by_position(known, given):
            raise InputError(_mismatch(given, known))
        rows = _rows(X)
        if rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give a row to each time"
            )
        return rows, known

    def __sklearn_is_fitted__(self) -> bool:
        return "_tracker" in vars(self)

    def __sklearn_tags__(self) -> Any:
        utils = import_module("sklearn.utils")  # Only scikit-learn asks for these.
        return utils.Tags(None, utils.TargetTags(False), input_tags=utils.InputTags(sparse=True))

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k].default)
        return f"{type(self).__name__}({', '.join(changed)})"


def _rows(X: Any) -> Array:
    if getattr(getattr(X, "dtype", None), "kind", None) == "c":
        raise InputError("Complex data not supported. Give real and imaginary parts as columns")
    rows = numbers(X, "X")
    if rows.ndim != 2:
        raise InputError(
            f"X has shape {rows.shape}, but must have a row for each time and a column for each "
            "feature. Reshape your data: a single observation is [x], or frame.iloc[[t]]"
        )
    if 0 in rows.shape:
        kind = "feature" if len(rows) else "sample"
        raise InputError(
            f"X has 0 {kind}(s) (shape={rows.shape}) while a minimum of 1 is required."
        )
    if (largest := abs(rows).max()) > _LARGEST:
        raise InputError(
            f"X holds {largest:.3g}, and the limit is {_LARGEST:g}. "
            "If that marks a missing value, drop the row; otherwise change the units"
        )
    if 0 < largest < _SMALLEST:
        raise InputError(f"X is all below {_SMALLEST:g}, and would count as zero. Change the units")
    return rows


def _mismatch(given: Labels, known: Labels) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in (
        ("unseen at fit time", set(given) - set(known)),
        ("seen at fit time, yet now missing", set(known) - set(given)),
    ):
        listed = [f"- {name}" for name in sorted(map(str, names))[:_NAMES_SHOWN]]
        lines += [f"Feature names {heading}:", *listed] if names else []
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join([*lines, "Select the same columns in that order, as in X[first.columns]"])
