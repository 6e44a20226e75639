from dataclasses import replace

import numpy as np
import pytest

from tbpipe.datasets.phantom import GAS_HU, Cavity, Chest, Lesion, Lung, render_chest
from tbpipe.imaging.scan import LEFT, RIGHT


def compute_lung_volumes_ml(chest):
    scan, mask = render_chest(chest)
    return np.array([(mask == side).sum() for side in (RIGHT, LEFT)]) * scan.voxel_ml


def test_healthy_chest_has_normal_landmarks():
    scan, mask = render_chest(Chest())
    right_ml, left_ml = compute_lung_volumes_ml(Chest())
    assert 2000 < left_ml < right_ml < 3000
    assert np.nonzero(mask == RIGHT)[0].min() > np.nonzero(mask == LEFT)[0].max()
    areas = (mask > 0).sum(axis=(0, 1))
    areas = areas[areas > 0]
    assert areas[len(areas) // 3] > 1.3 * areas[-len(areas) // 10]
    midline_bone = np.nonzero(scan.hu[len(scan.hu) // 2] > 150)[0]
    assert midline_bone.mean() < scan.hu.shape[1] / 2


@pytest.mark.parametrize("spacing_mm", [(3, 3, 1), (2.5, 2.5, 5), (4, 4, 8)])
@pytest.mark.parametrize("scale", [(1, 1, 1), (0.9, 1.04, 0.92)])
def test_lesion_volume_and_position_are_invariant_to_spacing_and_scale(spacing_mm, scale):
    lesion = Lesion("left", (35, -30, -5), (3, 4, 5))
    healthy = Chest(scale)
    chest = replace(healthy, lesions=(lesion,))
    scan, _ = render_chest(chest, spacing_mm)
    fraction = (scan.hu - render_chest(healthy, spacing_mm)[0].hu) / (lesion.hu - chest.lung_hu)

    assert scan.spacing_mm == pytest.approx(spacing_mm)
    assert fraction.sum() * scan.voxel_ml == pytest.approx(lesion.volume_ml, rel=0.03)
    center = np.average(np.argwhere(fraction > 0), axis=0, weights=fraction[fraction > 0])
    position_mm = (scan.affine @ [*center, 1])[:3]
    assert position_mm[0] < 0
    assert np.all(np.abs(position_mm - chest.compute_lesion_center_mm(lesion)) < np.divide(spacing_mm, 4))


def test_cavity_has_the_specified_gas_volume():
    cavity = Cavity("right", (5, 5, 55), (12, 12, 12))
    scan, mask = render_chest(Chest(lesions=(cavity,)), (2, 2, 2))
    filled, _ = render_chest(Chest(lesions=(Lesion("right", cavity.offset_mm, (17, 17, 17)),)), (2, 2, 2))
    fraction = (filled.hu - scan.hu) / (cavity.hu - GAS_HU)
    assert fraction.sum() * scan.voxel_ml == pytest.approx(cavity.volume_ml, rel=0.02)
    assert np.all(mask[fraction > 0.5] == RIGHT)


@pytest.mark.parametrize("lung", [Lung(effusion_mm=25), Lung(shrinkage=1)])
def test_effusion_and_shrinkage_reduce_only_the_affected_lung(lung):
    right, left = compute_lung_volumes_ml(Chest(left=lung)) / compute_lung_volumes_ml(Chest())
    assert right == 1
    assert 0.5 < left < 0.9


def test_noise_has_the_specified_std_and_is_determined_by_the_seed():
    clean = render_chest(Chest())[0].hu
    first, same_seed, other_seed = (render_chest(Chest(), noise_hu=20, seed=seed)[0].hu for seed in (1, 1, 2))
    assert (first - clean)[clean > -900].std() == pytest.approx(20, rel=0.02)
    assert np.array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)
