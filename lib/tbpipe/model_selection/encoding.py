"""Imputation, scaling, one-hot encoding and PCA, fitted on the training scans of one fit.

scikit-learn fits the transforms. Their parameters are kept as plain values, so that a saved model is JSON and is
applied without it.
"""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.model_selection.settings import EncodingSettings
from tbpipe.settings import Settings

FeatureSets = dict[str, NDArray[np.float32]]
"""By name, each with shape (scan, feature)."""

MIN_SCALE = 1e-12
MIN_SINGULAR_VALUE = 1e-6


class Scaling(Settings):
    centre: float
    scale: float
    flags_missing: bool
    """Whether the column has a missing-value indicator."""


class Encoding(Settings):
    settings: EncodingSettings
    numbers: dict[str, Scaling]
    categories: dict[str, tuple[str, ...]]
    components: tuple[tuple[float, ...], ...] = ()
    variances: tuple[float, ...] = ()

    @classmethod
    def fit(cls, table: pd.DataFrame, settings: EncodingSettings) -> Self:
        numeric = table.drop(columns=list(settings.categorical)).astype(float)
        # A column of ones and missing values varies too, through its indicator.
        numeric = numeric.loc[:, (numeric.max() > numeric.min()) | (numeric.isna().any() & numeric.notna().any())]
        magnitude = numeric.drop(columns=list(settings.beside_pca), errors="ignore").abs().max()
        numeric = numeric.drop(columns=magnitude.index[magnitude < settings.near_zero * magnitude.max()])
        encoding = cls(
            settings=settings,
            numbers=_fit_scalings(numeric, settings.long_tailed) if numeric.shape[1] else {},
            categories={name: tuple(sorted(set(table[name].dropna()))) for name in settings.categorical},
        )
        pca_input, _ = encoding._scale_columns(table)
        if not settings.pca_components or min(pca_input.shape) < 1 or len(pca_input) < 2:
            return encoding
        components, variances = _fit_pca(pca_input, max(settings.pca_components))
        return cls.model_validate(dict(encoding) | {"components": components, "variances": variances})

    @property
    def columns(self) -> list[str]:
        """The columns that are read. Those that were constant in training are not."""
        return [*self.numbers, *self.categories]

    def transform(self, table: pd.DataFrame) -> FeatureSets:
        """Return the scaled columns, and their first principal components for each of `pca_components`."""
        if absent := [column for column in self.columns if column not in table]:
            raise InputError(f"The features '{self.settings.name}' lack the column '{absent[0]}', which training had.")
        pca_input, appended = self._scale_columns(table)
        feature_sets = [pca_input]
        for count in self.settings.pca_components:
            axes = np.array(self.components[:count]).reshape(min(count, len(self.components)), pca_input.shape[1])
            feature_sets.append(pca_input @ axes.T / np.sqrt(np.mean(self.variances[:count] or 1)))
        named_sets = zip(self.settings.feature_set_names, feature_sets, strict=True)
        return {name: _pad_empty_matrix(np.hstack([values, appended])) for name, values in named_sets}

    def _scale_columns(self, table: pd.DataFrame) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the columns that enter the PCA, and those that are appended to its components."""
        scalings = self.numbers.values()
        raw = table[list(self.numbers)].to_numpy(float)
        values = np.nan_to_num((raw - [s.centre for s in scalings]) / [s.scale for s in scalings])
        if self.settings.long_tailed:
            values = np.arcsinh(values)
        indicators = np.isnan(raw[:, np.array([s.flags_missing for s in scalings], dtype=bool)])
        one_hot = [table[name].isin([value]) for name, categories in self.categories.items() for value in categories]
        is_appended = np.array([name in self.settings.beside_pca for name in self.numbers], dtype=bool)
        return np.column_stack([values[:, ~is_appended], indicators, *one_hot]), values[:, is_appended]


def _fit_scalings(table: pd.DataFrame, long_tailed: bool) -> dict[str, Scaling]:
    from sklearn.preprocessing import RobustScaler, StandardScaler

    values = table.to_numpy()
    if long_tailed:
        centers = RobustScaler(with_scaling=False).fit(values).center_
        # Not the interquartile range, which is zero for a finding that few scans have.
        scales = np.nanmean(np.abs(values - centers), axis=0)
    else:
        scaler = StandardScaler().fit(values)
        centers = scaler.mean_
        scales = scaler.scale_
    columns = zip(table, centers, scales, _select_missing_indicators(values), strict=True)
    return {
        name: Scaling(centre=center, scale=scale if scale > MIN_SCALE else 1, flags_missing=has_indicator)
        for name, center, scale, has_indicator in columns
    }


def _fit_pca(values: NDArray[np.float64], max_count: int) -> tuple[list[list[float]], list[float]]:
    """Return the components that explain any variance, and their variances."""
    from sklearn.decomposition import PCA

    # The default solver is randomized for larger tables.
    pca = PCA(min(max_count, *values.shape), svd_solver="full").fit(values)
    is_kept = pca.singular_values_ > MIN_SINGULAR_VALUE
    return pca.components_[is_kept].tolist(), (pca.singular_values_[is_kept] ** 2 / len(values)).tolist()


def _select_missing_indicators(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Select the first column of each pattern of missing rows.

    A QC flag empties dozens of columns at once, and as many equal indicators would outweigh the other features.
    """
    is_missing = np.isnan(values)
    is_selected = np.zeros(values.shape[1], bool)
    if is_missing.any():
        is_selected[np.unique(is_missing, axis=1, return_index=True)[1]] = True
    return is_selected & is_missing.any(axis=0)


def _pad_empty_matrix(features: NDArray[np.float64]) -> NDArray[np.float32]:
    """Classifiers reject a matrix without columns, which remains when all columns are constant."""
    return (features if features.shape[1] else np.zeros((len(features), 1))).astype(np.float32)
