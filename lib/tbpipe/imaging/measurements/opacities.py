"""Consolidation and ground glass: the network's opacity map, divided by density."""

import numpy as np
from scipy.special import expit

from tbpipe.imaging.measurements.lung import RIM_MM, Lung
from tbpipe.imaging.morphology import FloatArray, Region, dilate_by_radius, erode_by_radius
from tbpipe.imaging.scan import AERATED_HU, Mask

REFERENCE_HU = (-830, -790)
REFERENCE_LOGITS = (-2.9, 0.8)
"""The threshold rises from a full breath to a shallow one, since haze is normal in a lung that is not inflated."""
INVOLVED_FRACTIONS = (0.03, 0.15)
INVOLVED_LOGITS = (0.8, -1.5)
"""Extensive disease also makes a lung dense, so the fraction above the highest threshold caps the threshold."""
HILAR_VESSEL_RADIUS_MM = 9
VESSEL_RADIUS_MM = 2.6


def threshold_opacity(probability: FloatArray, mask: Mask, reference_hu: float) -> Region:
    """Return the voxels that count as opacity, in a scan with this `TissueMap.reference_hu`."""
    confident = (probability > expit(REFERENCE_LOGITS[-1])) & (mask > 0)
    involved_fraction = np.count_nonzero(confident) / max(int(np.count_nonzero(mask)), 1)
    max_logit = np.interp(involved_fraction, INVOLVED_FRACTIONS, INVOLVED_LOGITS)
    return probability > float(expit(min(np.interp(reference_hu, REFERENCE_HU, REFERENCE_LOGITS), max_logit)))


def find_opacities(lung: Lung, predicted_opacity: Region) -> tuple[Region, Region]:
    """Return the dense lesions and the ground glass, which do not overlap."""
    tissue = lung.hu > AERATED_HU
    # A supplied mask can contain airless lung that the network classified as another organ. No vessel is this thick.
    opacity = lung.inside & predicted_opacity
    opacity |= _select_thick_parts(lung, tissue, HILAR_VESSEL_RADIUS_MM)
    # Vessels that cross ground glass are part of it, and are not consolidation.
    dense = _select_thick_parts(lung, opacity & tissue, VESSEL_RADIUS_MM)
    return dense, opacity & ~dense


def _select_thick_parts(lung: Lung, region: Region, radius_mm: float) -> Region:
    seeds = erode_by_radius(region & lung.core, radius_mm, lung.spacing_mm)
    # Dilating by more than was eroded restores the corners, and the part of a lesion that lies in the rim.
    return dilate_by_radius(seeds, radius_mm + RIM_MM, lung.spacing_mm) & region & lung.inside
