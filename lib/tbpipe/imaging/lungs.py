"""Loading of a scan with its lung mask, shared by the workflow, `tbpipe check` and `tbpipe predict`."""

from pathlib import Path

import numpy as np

from tbpipe.errors import InputError
from tbpipe.imaging.masks import read_mask
from tbpipe.imaging.reading import DEFAULT_READING, read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import Mask, Scan

MIN_LUNG_ML = 150
MIN_LUNG_HEIGHT_MM = 60


def read_lungs(
    image: str | Path, mask: Path | None = None, settings: ReadingSettings = DEFAULT_READING, series: str | None = None
) -> tuple[Scan, Mask]:
    """Read a chest scan and its `mask`, or segment its lungs if `mask` is None. Raise `InputError` for a non-chest."""
    scan = read_scan(image, settings, series)
    if mask is None:
        from tbpipe.imaging.segmentation import segment_lungs  # Jobs with a supplied mask need no scipy.

        lungs = segment_lungs(scan)
    else:
        lungs = read_mask(mask, scan, settings)

    areas = np.array([np.count_nonzero(plane) for plane in lungs.T])
    volume_ml = areas.sum() * scan.voxel_ml
    height_mm = np.count_nonzero(areas) * scan.spacing_mm[2]
    # A scan of the abdomen or the neck includes one end of the lungs, and stops at their largest cross-section.
    is_truncated = height_mm < 2 * MIN_LUNG_HEIGHT_MM and areas[[0, -1]].max() > 0.8 * areas.max() > areas.min()
    if volume_ml < MIN_LUNG_ML or height_mm < MIN_LUNG_HEIGHT_MM or is_truncated:
        source_text = f"its mask {mask} marks" if mask else "it shows"
        raise InputError(
            f"{image}: this is not a chest scan: {source_text} {volume_ml:.0f} ml of lung over {height_mm:.0f} mm"
            f"{', cut off where it is widest' if is_truncated else ''}. "
            "Check the series and its voxel spacing, or exclude the scan."
        )
    return scan, lungs
