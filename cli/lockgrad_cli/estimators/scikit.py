"""The estimators: scikit-learn's conventions for parameters, inputs and classes, around `train_on`."""

import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.messages import install_advice, quoted
from lockgrad_cli.data.table.columns import MOST_CATEGORIES
from lockgrad_cli.data.table.formats.reader import loose
from lockgrad_cli.estimators.training import train_on
from lockgrad_cli.inference.predictions import Predictions

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        f"`Classifier` and `Regressor` need scikit-learn 1.6 or later; {install_advice('sklearn')}"
    ) from error

# What `fit` is given takes the place of these keys.
_FROM_FIT = ("data.type", "data.path", "data.target", "data.weight", "data.validation.path")


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What `Classifier` and `Regressor` share."""

    _loss: ClassVar[str]

    def __init__(
        self,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        settings: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.settings = settings
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_run")

    def _fit(self, X: Any, y: Array, names: list[Any], sample_weight: Any, settings: dict[str, Any]) -> None:
        """Train on a checked target, which has a column for each of `names`."""
        self.__dict__.pop("_run", None)  # A fit that fails must not leave the last one's model.
        columns = self._columns(X, y, reset=True)
        check_consistent_length(X, y)
        categorical = [key for key, cells in columns.items() if _holds_few_categories(cells)]
        targets = [
            _add_column(columns, name if isinstance(name, str) and name.strip() else "y", cells)
            for name, cells in zip(names, y.reshape(len(y), -1).T, strict=True)
        ]
        target = targets if len(targets) > 1 else targets[0]
        if sample_weight is not None:
            settings["data.weight"] = _add_column(columns, "sample_weight", _weights(sample_weight, len(y)))
        self._run = run = train_on(columns, target, settings, categorical, holds_classes=is_classifier(self))
        self.config_ = run.files["config.yaml"].decode()
        self.notes_ = run.notes
        self.validation_scores_ = {
            key.removeprefix("val_"): value for key, value in run.summary.best.items() if key != "step"
        }

    def _settings(self) -> dict[str, Any]:
        """All the parameters, as the config's dotted keys."""
        given, seed = dict(self.settings or {}), self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        parameters = {
            "train.epochs": self.epochs,
            "optimizer.learning_rate": self.learning_rate,
            "data.batch_size": self.batch_size,
            "threads": None if self.n_jobs == -1 else self.n_jobs,
            "seed": seed,
        }
        chosen = {key: value for key, value in parameters.items() if value is not None}
        if isinstance(given.get("data.validation"), Mapping):
            raise ValueError("`settings` takes only a share for `data.validation`")
        for key in given:
            if key in chosen or key in ("data", *_FROM_FIT):
                raise ValueError(f"`settings` cannot hold {quoted(key)}: a parameter or `fit` gives that")
        return {"loss": self._loss} | given | chosen

    def _columns(self, X: Any, y: Any = "no_validation", *, reset: bool = False) -> dict[str, Any]:
        """The columns of a data frame, with their own types, or those of an array as `x0` and so on."""
        if hasattr(X, "columns") and hasattr(X, "dtypes"):
            keys = list(X.columns)
            if len(set(keys)) < len(keys):
                raise ValueError(f"X has two columns named {quoted(max(keys, key=keys.count))}")
            validate_data(self, X, y, reset=reset, skip_check_array=True)
            cells = [X[key] for key in keys]
        else:
            array = check_array(X, dtype=None, ensure_all_finite="allow-nan", input_name="X", estimator=self)
            validate_data(self, array, y, reset=reset, skip_check_array=True)
            cells = list(array.T)
        for column in cells:
            _refuse_containers(column)
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(len(cells))])
        return dict(zip(names, cells, strict=True))

    def _predict(self, X: Any) -> list[Predictions]:
        check_is_fitted(self)
        return self._run.predict(self._columns(X))


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts classes from a table, with the model and the settings that `trainer init` would choose.

    `X` is a data frame or an array. It may hold numbers, categories, dates, ids, free text and blanks.

    Parameters
    ----------
    epochs, learning_rate, batch_size
        The config's `train.epochs`, `optimizer.learning_rate` and `data.batch_size`. None is `init`'s choice.
    settings
        Any other keys, as `--set` takes them: `{"data.split": {"group": "patient"}, "mode": "eager"}`.
    n_jobs
        How many threads a step uses. None and -1 are all that help.
    random_state
        The config's `seed`.

    Attributes
    ----------
    classes_
        The classes, in the order of `predict_proba`.
    validation_scores_
        The metrics on the rows that training held out.
    notes_
        What the commands would have printed as notes and warnings, such as a column that gives `y` away.
    config_
        The text of the job's config.
    """

    _loss = "cross_entropy"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`, each of which has its class in `y`."""
        labels = column_or_1d(_target(y, dtype=None), warn=True)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        counted = labels if sample_weight is None else labels[_weights(sample_weight, len(labels)) > 0]
        if len(np.unique(counted)) < 2:
            raise ValueError(
                f"y has one class to train on, {quoted(counted[0])}, so there is nothing to learn"
            )
        settings, classes = self._settings(), self.classes_.tolist()
        if "data.positive" in settings:
            if settings["data.positive"] not in classes:
                raise ValueError(f"`data.positive` is {quoted(settings['data.positive'])}, which y never is")
            settings["data.positive"] = str(classes.index(settings["data.positive"]))
        # The table holds the classes' places, since it would read `NA` as a blank and `1.0` as `1`.
        self._fit(X, codes, [getattr(y, "name", None)], sample_weight, settings)
        return self

    def predict_proba(self, X: Any) -> Array:
        """For each row, the probability of each of `classes_`."""
        parts = self._predict(X)
        found = np.concatenate([np.asarray(part.probabilities) for part in parts])
        probabilities = np.zeros((len(found), len(self.classes_)))
        # The model lacks a class whose rows all have the weight 0.
        probabilities[:, list(map(int, parts[0].classes or []))] = found
        return probabilities

    def predict(self, X: Any) -> Array:
        """For each row, the likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        classes: Array = self.classes_[likeliest]
        return classes


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts a number from a table, with the model and the settings that `trainer init` would choose.

    Its inputs, parameters and attributes are those of `Classifier`, but for `classes_`.
    """

    _loss = "mse"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`, each of which has its number in `y`, or one in each column of `y`."""
        values = _target(y, np.float64)
        names = [getattr(y, "name", None)]
        if values.ndim > 1:
            names = list(getattr(y, "columns", [f"y{place}" for place in range(values.shape[1])]))
        self._fit(X, values, names, sample_weight, self._settings())
        return self

    def predict(self, X: Any) -> Array:
        """For each row, the number, in the units of `y`."""
        return np.concatenate([part.values for part in self._predict(X)])


def _target(y: Any, dtype: type | None) -> Array:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    target: Array = check_array(y, dtype=dtype, ensure_2d=False, ensure_min_samples=2, input_name="y")
    return target


def _weights(sample_weight: Any, count: int) -> Array:
    weights: Array = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, and y has {count:,} rows")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must hold no negative number, and not be zero in every row")
    return weights


def _add_column(columns: dict[str, Any], name: str, cells: Array) -> str:
    """Add a column under `name`, lengthened if a table would take it for another's. Returns that name."""
    taken = set(map(loose, columns))
    while loose(name) in taken:
        name += "2"
    columns[name] = cells
    return name


def _holds_few_categories(cells: Any) -> bool:
    """Whether a column has pandas' type `category`, and few enough values for one-hot inputs."""
    return 0 < len(getattr(cells.dtype, "categories", ())) <= MOST_CATEGORIES


def _refuse_containers(cells: Any) -> None:
    if cells.dtype == np.dtype(object):
        for kind in set(map(type, cells)) & {dict, list, set, tuple, np.ndarray}:
            raise TypeError(
                f"each cell of the X argument must be a string, a date or a number, not {kind.__name__}"
            )
