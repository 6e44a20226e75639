"""A sweep of classifiers over tables of features (Kazlouski, ImageCLEF 2019)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from tbpipe.features.autoencoder import AutoencoderSettings
from tbpipe.features.base import FeatureExtractor
from tbpipe.features.foundation import FoundationSettings
from tbpipe.features.sources import get_extractor
from tbpipe.inputs import Input
from tbpipe.methods.base import LearnedInput
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import CurveCallback
from tbpipe.methods.data import InputData
from tbpipe.methods.sweep_base import SelectionMethod
from tbpipe.model_selection.candidates import Candidate, draw_candidates
from tbpipe.model_selection.nested import FINAL, get_train_mask
from tbpipe.model_selection.settings import EncodingSettings, SelectionSettings, SweepSettings
from tbpipe.plugins import Polymorphic
from tbpipe.study.sample import compute_stable_hash
from tbpipe.study.targets import Labels

if TYPE_CHECKING:
    import pandas as pd


class CandidateScores(LearnedInput):
    """Every candidate's (column, candidate) scores on one source. Methods with equal settings share them."""

    stage: ClassVar[str] = "sweep"

    source: str
    extractor: Polymorphic[FeatureExtractor]
    pca_components: tuple[int, ...]
    sweep: SweepSettings
    targets: tuple[str, ...]

    def get_source(self) -> FeatureExtractor:
        return self.extractor

    def get_encoding(self, table: pd.DataFrame) -> EncodingSettings:
        return self.extractor.get_encoding(self.source, table, self.pca_components)

    def draw_candidates(self, table: pd.DataFrame, study_seed: int) -> list[Candidate]:
        """Draw the candidates, whose ranges follow the feature counts of the whole training `table`."""
        from tbpipe.model_selection.encoding import Encoding

        feature_sets = Encoding.fit(table, self.get_encoding(table)).transform(table)
        return draw_candidates({name: X.shape[1] for name, X in feature_sets.items()}, self.sweep, study_seed)

    def predict_held_out(self, values: Any, y: Labels, context: Context) -> NDArray[np.float64]:
        from tbpipe.model_selection.search import encode_and_score

        train_mask = get_train_mask(context.held_out, context.folds)
        candidates = self.draw_candidates(values, context.study_seed)
        seed = compute_stable_hash(context.study_seed, context.held_out)
        return encode_and_score(candidates, values, self.get_encoding(values), y.binary, train_mask, ~train_mask, seed)


class SweepMethod(SelectionMethod):
    """Selects among the candidates of all sources, by their `CandidateScores`."""

    selects_inputs: ClassVar[bool] = True

    features: tuple[str, ...] = Field(default=("metadata",), min_length=1)
    """Each source has its own candidates."""
    autoencoder: AutoencoderSettings = AutoencoderSettings()
    foundation: FoundationSettings = FoundationSettings()
    pca_components: tuple[PositiveInt, ...] = (3, 5, 10, 50)
    """Of embeddings and of feature tables."""
    sweep: SweepSettings = SweepSettings()
    selection: SelectionSettings = SelectionSettings()

    def get_inputs(self) -> Mapping[str, Input]:
        searches = self._get_searches()
        return {search.source: search.extractor for search in searches.values()} | searches

    def cross_validate(self, X: InputData, y: Labels, context: Context, on_curve: CurveCallback) -> NDArray:
        """Select from the nested scores, which spares each fit its own inner cross-validation."""
        from tbpipe.model_selection.selection import cross_validate_selection

        scores = np.concatenate([X[name].array for name in self._get_searches()], axis=-1)
        candidates = self._draw_candidates(X, context)
        return cross_validate_selection(candidates, scores, y.binary, context.folds, self.selection)

    def fit(self, X: InputData, y: Labels, context: Context) -> None:
        from tbpipe.model_selection.encoding import Encoding
        from tbpipe.model_selection.export import refit_selected
        from tbpipe.model_selection.selection import select_per_column

        searches = self._get_searches()
        scores = np.concatenate([X[name] for name in searches], axis=-1)
        selections = select_per_column(
            self._draw_candidates(X, context), scores, y.binary, context.folds, self.selection
        )
        encodings = {s.source: Encoding.fit(X[s.source], s.get_encoding(X[s.source])) for s in searches.values()}
        feature_sets: dict[str, NDArray[np.float32]] = {}
        for source, encoding in encodings.items():
            feature_sets |= encoding.transform(X[source])
        by_column = dict(zip(y.columns, selections, strict=True))
        seed = compute_stable_hash(context.study_seed, FINAL)
        self.classifiers_ = refit_selected(by_column, encodings, feature_sets, y.binary, seed)

    def predict_proba(self, X: InputData) -> NDArray[np.float64]:
        return self.classifiers_.predict_proba(X, X.scan_count)

    def list_required_inputs(self, column: str | None = None) -> list[str]:
        return self.classifiers_.sources

    def list_required_columns(self, input_name: str) -> list[str]:
        return self.classifiers_.index.encodings[input_name].columns

    def _get_searches(self) -> dict[str, CandidateScores]:
        searches = {}
        for source in self.features:
            extractor = get_extractor(source, self.autoencoder, self.foundation)
            searches[f"{source}:scores"] = CandidateScores(
                source=source,
                extractor=extractor,
                pca_components=self.pca_components if extractor.uses_pca else (),
                sweep=self.sweep,
                targets=self.targets,
            )
        return searches

    def _draw_candidates(self, X: InputData, context: Context) -> list[Candidate]:
        searches = self._get_searches().values()
        return [c for search in searches for c in search.draw_candidates(X[search.source], context.study_seed)]
