"""The containers in which a method receives its inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tbpipe.inputs import Input
from tbpipe.model_selection.nested import Folds, RowMask, get_out_of_fold


class MethodOutput(Input):
    """Another method's predictions. In training they are its inner, out-of-fold ones.

    Parameters
    ----------
    method : str
        That method's name in the config.
    level : {"probabilities", "outputs"}
        A data frame of its probability columns, or the array of its `predict_outputs`.
    """

    stage: ClassVar[str] = "methods"

    method: str
    level: Literal["probabilities", "outputs"] = "probabilities"

    @property
    def key(self) -> str:
        return self.method


class LazyArrays(Sequence[NDArray]):
    """One array per scan, each read when it is indexed. `numpy.asarray` stacks them."""

    def __init__(self, loaders: Sequence[Callable[[], NDArray]]) -> None:
        self._loaders = loaders

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self._loaders[int(index)]()
        return LazyArrays([self._loaders[row] for row in np.arange(len(self))[index]])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        first = self[0]
        return np.fromiter(self, np.dtype((dtype or first.dtype, first.shape)), len(self))


@dataclass(frozen=True, eq=False)
class NestedValues:
    """An input that was learned from labels, and so differs between the outer folds."""

    array: NDArray
    """A nested array of shape (outer fold, scan, ...)."""
    columns: Sequence[str] | None = None


class InputData(Mapping[str, Any]):
    """A method's inputs for some scans, under the names that `Method.get_inputs` gave them.

    A `View` is a sequence with one array per scan, and a `FeatureExtractor` is a data frame with one row per scan.

    Attributes
    ----------
    scan_count : int
    """

    def __init__(self, values: Mapping[str, Any], scan_count: int) -> None:
        self._values = values
        self.scan_count = scan_count

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def is_nested(self) -> bool:
        return any(isinstance(value, NestedValues) for value in self.values())

    def select_rows(self, row_mask: RowMask) -> InputData:
        """Return the scans where `row_mask` is true."""
        values = {name: value[row_mask] for name, value in self.items()}
        tables = {name: value.reset_index(drop=True) for name, value in values.items() if hasattr(value, "columns")}
        return InputData(values | tables, int(row_mask.sum()))

    def select_outer_fold(self, fold: int) -> InputData:
        """Replace each nested input by its version that is independent of the labels of `fold`."""
        return self._resolve_nested(lambda array: array[fold])

    def select_out_of_fold(self, folds: Folds) -> InputData:
        """Replace each nested input by its out-of-fold values, which the final fit learns from."""
        return self._resolve_nested(lambda array: get_out_of_fold(array, folds))

    def _resolve_nested(self, select: Callable[[NDArray], NDArray]) -> InputData:
        nested = {name: value for name, value in self.items() if isinstance(value, NestedValues)}
        resolved = {name: label_columns(select(value.array), value.columns) for name, value in nested.items()}
        return InputData({**self, **resolved}, self.scan_count)


def label_columns(array: NDArray, columns: Sequence[str] | None) -> Any:
    """Return `array` as a data frame, or unchanged without `columns`."""
    if columns is None:
        return array
    import pandas as pd

    return pd.DataFrame(array, columns=list(columns))


def collate_values(loaders: Sequence[Callable[[], Any]]) -> Any:
    """Combine each scan's value of a `ScanInput`: arrays into `LazyArrays`, and feature rows into a data frame."""
    if not isinstance(loaders[0](), Mapping):
        return LazyArrays(loaders)
    import pandas as pd

    table = pd.DataFrame([dict(load()) for load in loaders])
    # pandas infers the dtype object for a column that has only None.
    return table.astype(dict.fromkeys(table.columns[table.isna().all()], float))
