"""A small phantom with a left-sided lesion, and file writers that share no code with the readers."""

import os
from functools import cache
from itertools import permutations, product
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.orientations import axcodes2ornt, ornt_transform

from tbpipe.datasets.phantom import Chest, Lesion, render_chest
from tbpipe.imaging.scan import Scan

ALL_AXES = ["".join(axes) for pairs in permutations(("RL", "AP", "SI")) for axes in product(*pairs)]


@cache
def get_test_chest():
    """Return a scan with integer HU, a nonzero origin and a different spacing on each axis, and its mask."""
    scan, mask = render_chest(Chest(lesions=(Lesion("left", (10, 0, 30), (18, 18, 18)),)), (6, 5, 10), noise_hu=10)
    affine = scan.affine.copy()
    affine[:3, 3] = -120, -260, 410
    return Scan(np.rint(scan.hu), affine), mask


def reorient_volume(values, affine, axes):
    """Return `values` and `affine` reoriented from RAS to `axes`."""
    transform = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(axes))
    return nib.apply_orientation(values, transform), affine @ nib.orientations.inv_ornt_aff(transform, values.shape)


def save_volume(path, values, affine, dtype=np.int16, compress=False):
    """Write NIfTI, NRRD or MetaImage, depending on the suffix of `path`."""
    values = np.asarray(values, dtype)
    if ".nii" in path.name:
        nib.save(nib.Nifti1Image(values, affine), path)
        return path
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(values.T)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    sitk.WriteImage(image, str(path), compress)
    return path


def edit_header(path, **fields):
    """Set `fields` in an uncompressed NIfTI-1 header, without the corrections that nibabel applies on saving."""
    data = path.read_bytes()
    header = nib.Nifti1Header(data[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + data[348:])
    return path


def assert_scans_equal(actual, expected):
    np.testing.assert_array_equal(actual.hu, expected.hu)
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-3)


def compute_dice(first, second):
    return 2 * np.count_nonzero((first > 0) & (first == second)) / (np.count_nonzero(first) + np.count_nonzero(second))


def get_real_ct_directory():
    if "TBPIPE_REAL_CT" not in os.environ:
        pytest.skip("TBPIPE_REAL_CT is not set to a directory of real CT")
    return Path(os.environ["TBPIPE_REAL_CT"])
