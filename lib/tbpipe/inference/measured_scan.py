"""A scan with all that is known of it without a model."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.measurements.lesions import Lesion
from tbpipe.imaging.measurements.lungs import Examination
from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.scan import Mask, Scan


class MeasuredScan:
    """The input of `ct_report`: a scan, its lung mask, and their measurements, each computed on first use.

    Parameters
    ----------
    scan : Scan
        From `read_scan`.
    mask : ndarray of uint8
        From `read_mask` or `segment_lungs`.
    mask_supplied : bool
        Whether the report names the user, and not tbpipe, as the origin of `mask`.
    """

    def __init__(self, scan: Scan, mask: Mask, mask_supplied: bool = False) -> None:
        self.scan = scan
        self.mask = mask
        self.mask_supplied = mask_supplied

    @cached_property
    def examination(self) -> Examination:
        return Examination(self.scan, self.mask)

    @cached_property
    def measurements(self) -> dict[str, float]:
        """By column of ``measurements.csv``. NaN means not measured."""
        return self.examination.measurements()

    @cached_property
    def regions(self) -> dict[str, NDArray[np.bool_]]:
        """The voxels behind the measured volumes, such as ``cavity`` and ``fluid``, on the scan's grid."""
        return self.examination.regions()

    @cached_property
    def lesions(self) -> list[Lesion]:
        return self.examination.lesions()

    @property
    def qc_flags(self) -> tuple[QcFlag, ...]:
        return self.examination.qc_flags

    @cached_property
    def warnings(self) -> list[str]:
        """How the scan differs from a model's training cohort. Empty without a model."""
        return []
