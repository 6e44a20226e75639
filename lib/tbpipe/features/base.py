"""The `FeatureExtractor` interface."""

from typing import TYPE_CHECKING, ClassVar

from tbpipe.imaging.scan import Mask, Scan
from tbpipe.inputs import ArtifactStore, Case, FeatureRow, ScanInput
from tbpipe.model_selection.settings import EncodingSettings

if TYPE_CHECKING:
    import pandas as pd


class FeatureExtractor(ScanInput):
    """Named features that are computed from a scan and its lung mask. A method receives them as a data frame.

    Subclass it, declare its settings as annotated attributes, and implement `extract`. The workflow runs an extractor
    once per scan, for all methods that declare it with equal settings.
    """

    stage: ClassVar[str] = "features"
    uses_pca: ClassVar[bool] = False
    """Whether a sweep also tries the principal components of these features."""

    def extract(self, scan: Scan, mask: Mask) -> FeatureRow:
        """Compute the features of one scan.

        Parameters
        ----------
        scan : Scan
            From `read_scan`.
        mask : ndarray of uint8
            With the shape of ``scan.hu``: 1 in the right lung, 2 in the left, and 0 elsewhere.

        Returns
        -------
        dict
            From names to numbers, with NaN for what cannot be measured. Every scan has the same names.
        """
        raise NotImplementedError

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> FeatureRow:
        return self.extract(*case.lungs)

    def get_encoding(self, name: str, table: pd.DataFrame, pca_components: tuple[int, ...] = ()) -> EncodingSettings:
        """Return how a `table` of these features is encoded for a classifier."""
        return EncodingSettings(
            name=name,
            categorical=tuple(table.select_dtypes(exclude="number")),
            pca_components=tuple(count for count in pca_components if count < table.shape[1]),
        )
