"""The lung measurements as features."""

from typing import TYPE_CHECKING

from tbpipe.features.base import FeatureExtractor
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.model_selection.settings import EncodingSettings

if TYPE_CHECKING:
    import pandas as pd


class Measurements(FeatureExtractor):
    """The columns of `measure_lungs`."""

    def extract(self, scan: Scan, mask: Mask) -> dict[str, float]:
        from tbpipe.imaging.measurements.lungs import measure_lungs

        return measure_lungs(scan, mask)

    def get_encoding(self, name: str, table: pd.DataFrame, pca_components: tuple[int, ...] = ()) -> EncodingSettings:
        return EncodingSettings(name=name, long_tailed=True)
