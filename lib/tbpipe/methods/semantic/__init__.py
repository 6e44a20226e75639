"""A sweep on semantic descriptors: a slice network's outputs as one vector per scan (team FSEI, ImageCLEF 2019)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import CurveCallback
from tbpipe.methods.data import InputData, label_columns
from tbpipe.methods.network_base import BAGS, SecondStageMethod
from tbpipe.methods.sweep_base import SelectionMethod
from tbpipe.model_selection.candidates import Candidate, draw_candidates
from tbpipe.model_selection.nested import HeldOut, RowMask, nest_later_stage
from tbpipe.model_selection.settings import EncodingSettings, SelectionSettings, SweepSettings
from tbpipe.study.targets import Labels

if TYPE_CHECKING:
    import pandas as pd

ENCODING = EncodingSettings(name="descriptors", long_tailed=True)


class SemanticMethod(SelectionMethod, SecondStageMethod):
    network: str = "resnet50"
    sort_slices: bool = True
    """Sort each class's probabilities by value instead of by slice, so that a finding's position does not matter."""
    learners: SweepSettings = SweepSettings(classifiers=("svm", "forest", "bagged_forests", "mlp"))
    selection: SelectionSettings = SelectionSettings(most=2)

    def cross_validate(self, X: InputData, y: Labels, context: Context, on_curve: CurveCallback) -> NDArray:
        """Score the candidates once per outer and inner fold, and select from those nested scores."""
        from tbpipe.model_selection.search import encode_and_score
        from tbpipe.model_selection.selection import cross_validate_selection

        tables = [compute_descriptors(outputs, self.sort_slices) for outputs in X[BAGS].array]
        candidates = self._draw_candidates(tables[0], context)

        def fit_predict(outer_fold: int, train_mask: RowMask, test_mask: RowMask, held_out: HeldOut) -> NDArray:
            seed = context.select_fit(held_out, train_mask).seed
            return encode_and_score(candidates, tables[outer_fold], ENCODING, y.binary, train_mask, test_mask, seed)

        scores = nest_later_stage(context.folds, fit_predict)
        return cross_validate_selection(candidates, scores, y.binary, context.folds, self.selection)

    def fit(self, X: InputData, y: Labels, context: Context) -> None:
        from tbpipe.model_selection.encoding import Encoding
        from tbpipe.model_selection.export import refit_selected
        from tbpipe.model_selection.search import score_out_of_fold
        from tbpipe.model_selection.selection import select_per_column

        table = compute_descriptors(X[BAGS], self.sort_slices)
        candidates = self._draw_candidates(table, context)
        scores = score_out_of_fold(candidates, table, ENCODING, y.binary, context.folds, context.seed)
        selections = select_per_column(candidates, scores, y.binary, context.folds, self.selection)
        by_column = dict(zip(y.columns, selections, strict=True))
        encoding = Encoding.fit(table, ENCODING)
        self.classifiers_ = refit_selected(
            by_column, {ENCODING.name: encoding}, encoding.transform(table), y.binary, context.seed
        )

    def predict_proba(self, X: InputData) -> NDArray[np.float64]:
        tables = {ENCODING.name: compute_descriptors(X[BAGS], self.sort_slices)}
        return self.classifiers_.predict_proba(tables, X.scan_count)

    def _draw_candidates(self, table: pd.DataFrame, context: Context) -> list[Candidate]:
        return draw_candidates({ENCODING.name: table.shape[1]}, self.learners, context.method_seed)


def compute_descriptors(outputs: NDArray[np.float32], sort_slices: bool) -> pd.DataFrame:
    """Map (scan, slice, class) to one row per scan: the first class for all slices, then the second, and so on."""
    scan_count, slice_count, class_count = outputs.shape
    by_class = (np.sort(outputs, axis=1) if sort_slices else outputs).transpose(0, 2, 1)
    columns = [f"class{k}_slice{i}" for k in range(class_count) for i in range(slice_count)]
    return label_columns(by_class.reshape(scan_count, -1), columns)
