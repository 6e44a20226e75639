"""From the names in a method's `features` to extractors."""

from tbpipe.features.autoencoder import AutoencoderFeatures, AutoencoderSettings
from tbpipe.features.base import FeatureExtractor
from tbpipe.features.foundation import FoundationFeatures, FoundationSettings
from tbpipe.features.measurements import Measurements
from tbpipe.features.outside_lungs import OutsideLungs
from tbpipe.features.tables import FeatureTable, Metadata

BUILT_IN_SOURCES = ("metadata", "codes", "measurements", "foundation", "outside_lungs")


def get_extractor(source: str, autoencoder: AutoencoderSettings, foundation: FoundationSettings) -> FeatureExtractor:
    match source:
        case "metadata":
            return Metadata()
        case "codes":
            return AutoencoderFeatures(autoencoder=autoencoder)
        case "measurements":
            return Measurements()
        case "foundation":
            return FoundationFeatures(settings=foundation)
        case "outside_lungs":
            return OutsideLungs()
    return FeatureTable(name=source)
