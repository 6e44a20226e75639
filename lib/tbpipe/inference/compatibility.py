"""What a saved model's format implies for its measurement features and their training ranges."""

from tbpipe.imaging.scan import SIDES, Mask, Scan
from tbpipe.inference.cohort import Range
from tbpipe.inference.manifest import Manifest

UNCHANGED_SINCE_FORMAT_1 = (
    "blood_hu",
    *(f"{side}_{name}" for side in SIDES for name in ("volume_ml", "height_mm", "median_hu")),
)
"""The measurement columns for which a format-1 model's training ranges still apply."""


def compute_legacy_features(manifest: Manifest, scan: Scan, mask: Mask) -> dict[str, float] | None:
    """Compute the measurements that the model was trained on, or return None if they are the current ones."""
    if manifest.format > 1:
        return None
    from tbpipe.inference.format_1_features import compute_features

    return compute_features(scan, mask)


def get_reference_ranges(manifest: Manifest) -> dict[str, Range]:
    """Return the training ranges with which current measurements can be compared, by column."""
    ranges = manifest.cohort.measurements
    if manifest.format > 1:
        return ranges
    return {column: ranges[column] for column in UNCHANGED_SINCE_FORMAT_1 if column in ranges}
