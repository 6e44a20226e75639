"""What a model says of one scan."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.features.measurements import Measurements
from tbpipe.features.tables import FeatureTable, Metadata
from tbpipe.imaging.measurements.lungs import Examination
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.imaging.scan_metrics import ScanMetrics, compute_scan_metrics
from tbpipe.inference.compatibility import compute_legacy_features, get_reference_ranges
from tbpipe.inference.evidence import Evidence, find_evidence
from tbpipe.inference.heatmaps import compute_heatmap_volume
from tbpipe.inference.loader import MethodLoader
from tbpipe.inference.measured_scan import MeasuredScan
from tbpipe.inputs import Case, FeatureRow, ScanInput
from tbpipe.methods.prediction import CasePredictor


class Prediction(MeasuredScan):
    """What `Model.predict` returns: a `MeasuredScan` with one method's probabilities.

    All but the probabilities is computed on first use, for which it keeps the scan in memory.

    Attributes
    ----------
    probabilities : dict
        By probability column.
    validation : dict
        By column, the cross-validated AUC and the threshold.
    metadata : dict
        The values that the method reads, with None for the missing ones.
    """

    def __init__(
        self,
        loader: MethodLoader,
        method: str,
        scan: Scan,
        mask: Mask,
        mask_supplied: bool,
        metadata: FeatureRow,
        features: Mapping[str, FeatureRow],
    ) -> None:
        super().__init__(scan, mask, mask_supplied)
        self._loader = loader
        self.method = method
        self.manifest = loader.manifest
        self.validation = self.manifest.methods[method].validation
        self.metadata = {column: metadata[column] for column in loader.list_metadata_columns(method)}
        # Not `self`, since a reference cycle would keep each scan in memory until a garbage collection.
        self._measured = measured = MeasuredScan(scan, mask)
        compute_measurements = cache(
            lambda: compute_legacy_features(loader.manifest, scan, mask) or measured.measurements
        )
        providers: dict[ScanInput, Callable[[], FeatureRow]] = {
            Metadata(): partial(dict, metadata),
            Measurements(): compute_measurements,
        }
        providers |= {FeatureTable(name=name): partial(dict, row) for name, row in features.items()}
        self._predictor = CasePredictor(Case(lambda: (scan, mask), providers=providers), loader.load_method)
        self.probabilities = dict(zip(self.validation, self._predictor.predict_proba(method).tolist(), strict=True))

    @property
    def calls(self) -> dict[str, bool]:
        """By column: whether the probability reaches the stored threshold. Without those that were not learned."""
        return {c: self.probabilities[c] >= v.threshold for c, v in self.validation.items() if v.learned}

    @cached_property
    def examination(self) -> Examination:
        return self._measured.examination

    @cached_property
    def metrics(self) -> ScanMetrics:
        return compute_scan_metrics(self.scan, self.mask)

    @cached_property
    def evidence(self) -> dict[str, Evidence]:
        """By column, where the model has a network that localizes its prediction."""
        by_column = find_evidence(self._loader, self._predictor, self.method)
        return {column: evidence for column, evidence in by_column.items() if self.validation[column].learned}

    @property
    def heatmap_columns(self) -> list[str]:
        """The probability columns whose evidence has a heat map."""
        return [column for column, evidence in self.evidence.items() if evidence.attention is not None]

    def compute_heatmap(self, column: str) -> NDArray[np.uint8]:
        """Map the attention behind one probability onto the scan.

        Parameters
        ----------
        column : str
            One of `heatmap_columns`.

        Returns
        -------
        ndarray of uint8
            On the grid of `Scan.hu`, proportional to the attention, with 255 at its maximum.
        """
        if column not in self.heatmap_columns:
            raise InputError(
                f"There is no heat map for column={column!r}. `heatmap_columns` is {self.heatmap_columns}."
            )
        attention = self.evidence[column].attention
        assert attention is not None
        return compute_heatmap_volume(self.scan, self.mask, attention)

    @cached_property
    def warnings(self) -> list[str]:
        """Missing metadata, and each way in which the scan is unlike the training cohort."""
        cohort = self.manifest.cohort
        warnings = []
        if missing := [column for column, value in self.metadata.items() if value is None]:
            warnings.append(
                f"Metadata is missing: {', '.join(missing)}. The method reads it and has treated it as unknown, "
                "so it may do worse than its validated AUC."
            )
        measurements = {column: self.measurements[column] for column in get_reference_ranges(self.manifest)}
        return [
            *warnings,
            *cohort.describe_metadata_outliers(self.metadata),
            *cohort.describe_image_outliers(self.metrics, measurements),
        ]

    @property
    def model_digest(self) -> str:
        return self._loader.digest
