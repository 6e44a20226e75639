"""Write volumes as DICOM for tests. `hu` is indexed (column, row, slice); `affine` maps indices to RAS mm."""

from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian, generate_uid

TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def write_series(directory: Path, hu, affine, *, intercept=-1024, name="{:04d}.dcm", **tags) -> str:
    """Write one file per slice and return the series UID.

    `intercept` may be given per slice. `tags` are DICOM keywords, such as PatientID; None omits the tag.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lps_affine = TO_LPS @ affine
    tags = {"SeriesInstanceUID": generate_uid(), "StudyInstanceUID": generate_uid(), **tags}
    for slice_index, slice_intercept in enumerate(np.broadcast_to(intercept, hu.shape[2])):
        image = _make_image(CTImageStorage, hu[:, :, slice_index].T - slice_intercept)
        image.update(
            _make_orientation_tags(lps_affine)
            | _make_spacing_tags(lps_affine)
            | _make_position_tags(lps_affine, slice_index)
            | _make_rescale_tags(slice_intercept)
            | {"InstanceNumber": slice_index + 1}
        )
        _save_image(image, directory / name.format(slice_index), tags)
    return tags["SeriesInstanceUID"]


def write_multiframe(path: Path, hu, affine, *, intercept=-1024, frames=None, **tags) -> str:
    """Write an enhanced CT file of the slices `frames`, by default all in order, and return the series UID."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lps_affine = TO_LPS @ affine
    frames = list(range(hu.shape[2]) if frames is None else frames)
    intercepts = np.broadcast_to(intercept, hu.shape[2])
    image = _make_image(EnhancedCTImageStorage, (hu - intercepts).T[frames])
    image.NumberOfFrames = len(frames)
    shared_group = _make_dataset(
        PlaneOrientationSequence=[_make_dataset(**_make_orientation_tags(lps_affine))],
        PixelMeasuresSequence=[_make_dataset(**_make_spacing_tags(lps_affine))],
    )
    per_frame_groups = [
        _make_dataset(PlanePositionSequence=[_make_dataset(**_make_position_tags(lps_affine, slice_index))])
        for slice_index in frames
    ]
    for group, slice_index in zip(per_frame_groups, frames, strict=True) if np.ndim(intercept) else [(shared_group, 0)]:
        group.PixelValueTransformationSequence = [_make_dataset(**_make_rescale_tags(intercepts[slice_index]))]
    image.SharedFunctionalGroupsSequence = [shared_group]
    image.PerFrameFunctionalGroupsSequence = per_frame_groups
    tags = {"SeriesInstanceUID": generate_uid(), "StudyInstanceUID": generate_uid(), **tags}
    _save_image(image, path, tags)
    return tags["SeriesInstanceUID"]


def _make_image(sop_class, pixels) -> Dataset:
    image = _make_dataset(
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(),
        Modality="CT",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        PatientID="P1",
        StudyDate="20200131",
    )
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    pixels = np.ascontiguousarray(np.rint(pixels), np.int16 if pixels.min() < 0 else np.uint16)
    image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    return image


def _save_image(image: Dataset, path: Path, tags: dict) -> None:
    for keyword, value in tags.items():
        if value is None:
            image.pop(keyword, None)
        else:
            setattr(image, keyword, value)
    image.save_as(path, enforce_file_format=True)


def _make_dataset(**tags) -> Dataset:
    item = Dataset()
    item.update(tags)
    return item


def _format_decimals(values) -> list[str]:
    return [f"{value:.6f}" for value in values]


def _make_orientation_tags(lps_affine) -> dict:
    return {
        "ImageOrientationPatient": _format_decimals(
            (lps_affine[:3, :2] / np.linalg.norm(lps_affine[:3, :2], axis=0)).T.ravel()
        )
    }


def _make_spacing_tags(lps_affine) -> dict:
    column_mm, row_mm, slice_mm = _format_decimals(np.linalg.norm(lps_affine[:3, :3], axis=0))
    return {"PixelSpacing": [row_mm, column_mm], "SliceThickness": slice_mm}


def _make_position_tags(lps_affine, slice_index) -> dict:
    return {"ImagePositionPatient": _format_decimals(lps_affine[:3, 3] + slice_index * lps_affine[:3, 2])}


def _make_rescale_tags(intercept) -> dict:
    return {"RescaleIntercept": int(intercept), "RescaleSlope": 1, "RescaleType": "HU"}
