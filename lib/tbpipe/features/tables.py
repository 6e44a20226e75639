"""Features that the user supplies: the sample sheet's metadata, and feature tables."""

from typing import ClassVar

from tbpipe.errors import InputError
from tbpipe.features.base import FeatureExtractor
from tbpipe.inputs import ArtifactStore, Case, FeatureRow


class Metadata(FeatureExtractor):
    """The columns that the config lists under `metadata`."""

    stage: ClassVar[str] = "feature_tables"

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> FeatureRow:
        raise InputError("The method reads metadata, but none was given. Pass `metadata`, or use another method.")


class FeatureTable(FeatureExtractor):
    """The table that the config lists as `name` under `feature_tables`."""

    stage: ClassVar[str] = "feature_tables"
    uses_pca: ClassVar[bool] = True

    name: str

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> FeatureRow:
        raise InputError(f"The method reads the feature table '{self.name}', but this scan has no row of it.")
