"""All QC checks of one scan, in the order in which they depend on each other."""

from tbpipe.imaging.body import TISSUE_HU
from tbpipe.imaging.qc.clipping import find_clipping_flags
from tbpipe.imaging.qc.coverage import find_cut_off_flag, find_missing_flag, find_short_flag
from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.qc.mask_errors import find_incomplete_flag, find_omitted_lung, find_outside_chest_flag
from tbpipe.imaging.qc.orientation import find_inversion_flag, find_rotation_flag
from tbpipe.imaging.qc.regions import Region
from tbpipe.imaging.qc.sample import QcSample, take_sample
from tbpipe.imaging.qc.size import find_size_flag
from tbpipe.imaging.scan import SIDES, Mask, Scan


def find_qc_flags(scan: Scan, mask: Mask) -> tuple[QcFlag, ...]:
    """Check a scan and its lung mask for conditions that invalidate measurements.

    Parameters
    ----------
    scan : Scan
        A chest CT.
    mask : ndarray of uint8
        The supplied or computed lungs on the scan's grid: 1 (right) and 2 (left). It may be empty.

    Returns
    -------
    tuple of QcFlag
        The flags for orientation, the right lung, the left lung, size and HU, in that order.
        `tbpipe.imaging.qc.validity.is_valid` tells which columns they invalidate.
    """
    flags = [*_find_anatomy_flags(take_sample(scan, mask)), *find_clipping_flags(scan, mask)]
    return tuple(flag for flag in flags if flag)


def _find_anatomy_flags(sample: QcSample) -> list[QcFlag | None]:
    if not sample.lungs.any():
        return [find_missing_flag(sample, side) for side in SIDES]

    # The other checks assume the positions of the spine and the apex, so they get the sample with corrected axes.
    rotation_flag = find_rotation_flag(sample)
    if rotation_flag and rotation_flag.name == "prone":
        sample = sample.flip_axis(1)
    omitted = find_omitted_lung(sample)
    is_lateral = rotation_flag is not None and rotation_flag.name == "lateral_decubitus"
    # Only the aerated part, since segmenting an inverted scan adds solid tissue at the wrong end.
    aerated = sample.lungs & (sample.hu < TISSUE_HU) | omitted
    inversion_flag = None if is_lateral else find_inversion_flag(sample, aerated)
    if inversion_flag:
        sample = sample.flip_axis(2)
        omitted = find_omitted_lung(sample)

    # The labels of a patient on one side are not the two lungs, so their heights cannot be compared.
    side_flags = _find_side_flags(sample, omitted, check_heights=not is_lateral)
    size_flag = find_size_flag(sample, sample.lungs | omitted, is_whole=not side_flags)
    return [rotation_flag, inversion_flag, *side_flags, size_flag]


def _find_side_flags(sample: QcSample, omitted: Region, check_heights: bool) -> list[QcFlag]:
    flags = {side: _find_mask_flags(sample, side, omitted) for side in SIDES}
    is_reference = {side: all(flag.name.endswith("cut_off") for flag in flags[side]) for side in SIDES}
    for side, other_side in zip(SIDES, SIDES[::-1], strict=True):
        reference_side = other_side if is_reference[other_side] else None
        # Any other flag explains why a lung is short.
        if check_heights and not flags[side] and (flag := find_short_flag(sample, side, reference_side)):
            flags[side].append(flag)
    return [flag for side in SIDES for flag in flags[side]]


def _find_mask_flags(sample: QcSample, side: str, omitted: Region) -> list[QcFlag]:
    if missing_flag := find_missing_flag(sample, side):
        flags = [missing_flag, find_incomplete_flag(sample, side, omitted)]
    else:
        flags = [
            find_cut_off_flag(sample, side),
            find_outside_chest_flag(sample, side),
            find_incomplete_flag(sample, side, omitted),
        ]
    return [flag for flag in flags if flag]
