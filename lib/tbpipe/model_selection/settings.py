"""The settings of encoding, search and selection. Parsing a config imports this module, so it needs no library."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tbpipe.settings import Settings

Classifier = Literal["svm", "knn", "forest", "adaboost", "bagged_forests", "mlp"]


class EncodingSettings(Settings):
    """How a table of named features becomes feature sets."""

    name: str
    categorical: tuple[str, ...] = ()
    near_zero: float = 0
    """Drop a column whose largest magnitude is below this fraction of the table's."""
    long_tailed: bool = False
    """Compress outliers, so that one large value does not dominate all distances."""
    pca_components: tuple[PositiveInt, ...] = ()
    beside_pca: tuple[str, ...] = ()
    """Columns that are appended to the principal components instead of entering the PCA."""

    @property
    def feature_set_names(self) -> list[str]:
        return [self.name, *(f"{self.name}_pca{count}" for count in self.pca_components)]


class SweepSettings(Settings):
    classifiers: tuple[Classifier, ...] = Field(default=("svm", "knn", "forest", "adaboost"), min_length=1)
    draws: PositiveInt = 16
    """Random settings per feature set for the SVM and kNN."""
    slow_draws: PositiveInt = 3
    """The same for the other classifiers."""
    trees: tuple[PositiveInt, ...] = Field(default=(50, 100, 200), min_length=1)
    """Forest sizes. Only the largest is fitted; the others are its first trees."""
    boosting_rounds: tuple[PositiveInt, ...] = Field(default=(10, 25, 50, 100), min_length=1)


class SelectionSettings(Settings):
    most: PositiveInt = 4
    """The maximum number of selected models per probability column."""
    tolerance: NonNegativeFloat = 0.02
    """AUCs this close count as equal, and the simpler model wins."""
    margin: NonNegativeFloat = 0.03
    """A further model is selected only if its AUC is this close to the best."""
    fewer_neighbours_are_simpler: bool = False
