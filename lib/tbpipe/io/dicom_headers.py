"""Read DICOM headers, group the images by series and detect corrupt files."""

import mmap
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

FloatTuple = tuple[float, ...]

_CT_SOP_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.2(\.[12])?(?![.\d])")
_ENCODINGS = {
    "ISO_IR 101": "iso8859-2",
    "ISO_IR 126": "iso8859-7",
    "ISO_IR 127": "iso8859-6",
    "ISO_IR 138": "iso8859-8",
    "ISO_IR 144": "iso8859-5",
    "ISO_IR 148": "iso8859-9",
    "ISO_IR 166": "tis-620",
    "ISO_IR 192": "utf-8",
    "GB18030": "gb18030",
    "GBK": "gbk",
}


@dataclass(frozen=True)
class DicomImage:
    """The header of one file. Geometry is in LPS coordinates; missing geometry tags are empty tuples."""

    path: Path
    series_uid: str
    study_uid: str
    patient: str
    date: str
    accession: str
    description: str
    modality: str
    image_type: str
    kernel: str
    size: tuple[int, int, int]
    """The number of columns, rows and frames."""
    is_color: bool
    pixel_spacing_mm: FloatTuple
    """The spacing between rows, then between columns."""
    cosines: FloatTuple
    """The direction cosines along a row, then along a column."""
    positions: tuple[FloatTuple, ...]
    """The position of each frame's first pixel."""
    rescales: tuple[tuple[float, float], ...] = ()
    """Each frame's slope and intercept, where a multi-frame file gives them per frame."""

    @property
    def is_scout(self) -> bool:
        return "LOCALIZER" in self.image_type.upper()


@dataclass(frozen=True)
class DicomFiles:
    series: dict[str, list[DicomImage]]
    """The images, keyed by SeriesInstanceUID."""
    corrupt_files: dict[Path, str | None]
    """Unreadable CT images, each mapped to its series UID, or to None if that is unknown."""

    def get_corrupt_files(self, uid: str) -> list[Path]:
        """Return the corrupt files that belong to the series `uid` or to an unknown series."""
        return [path for path, series_uid in self.corrupt_files.items() if series_uid in (uid, None)]


def read_headers(files: Sequence[Path]) -> DicomFiles:
    """Group `files` by series. Files that are not images, such as notes and dose reports, are skipped."""
    series = defaultdict(list)
    non_image_paths = []
    for path in files:
        if image := _read_header(path):
            series[image.series_uid].append(image)
        else:
            non_image_paths.append(path)
    suffixes = {".dcm"} | {image.path.suffix.lower() for images in series.values() for image in images}
    corrupt_files = {}
    for path in non_image_paths:
        with path.open("rb") as file:
            head_bytes = file.read(1 << 16)
        if _is_truncated_ct_image(head_bytes, has_image_suffix=path.suffix.lower() in suffixes):
            matching_uids = (
                uid for uid in series if uid and re.search(re.escape(uid.encode()) + rb"[^.\d]", head_bytes)
            )
            corrupt_files[path] = next(matching_uids, None)
    return DicomFiles(dict(series), corrupt_files)


def create_reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    return reader


def _is_truncated_ct_image(head_bytes: bytes, has_image_suffix: bool) -> bool:
    if head_bytes[128:132] != b"DICM":
        return has_image_suffix and not any(head_bytes[:128])  # Truncated in the preamble, or never written.
    # The first UID is the file's SOP class. Later UIDs can be references to images, as in a dose report.
    storage_class = re.search(rb"1\.2\.840\.10008[.\d]*[^.\d]", head_bytes[:512])
    return storage_class is None or _CT_SOP_CLASS.match(storage_class[0]) is not None


def _read_header(path: Path) -> DicomImage | None:
    reader = create_reader(path)
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return None

    def get_raw_value(tag: str) -> str:
        return reader.GetMetaData(tag).strip(" \0") if reader.HasMetaDataKey(tag) else ""

    def get_text(tag: str) -> str:
        encoding = _ENCODINGS.get(get_raw_value("0008|0005").replace("ISO 2022 IR", "ISO_IR"), "latin-1")
        return get_raw_value(tag).encode(errors="surrogateescape").decode(encoding, errors="replace")

    pixel_spacing_mm = _parse_decimals(get_raw_value("0028|0030"))
    cosines = _parse_decimals(get_raw_value("0020|0037"))
    positions: tuple[FloatTuple, ...] = (_parse_decimals(get_raw_value("0020|0032")),)
    rescales: tuple[tuple[float, float], ...] = ()
    if reader.GetSize()[2] > 1 or not positions[0]:
        groups = _read_functional_groups(path)
        pixel_spacing_mm = next(iter(_find_group_values(groups, 0x0028_9110, 0x0028_0030)), pixel_spacing_mm)
        orientations = _find_group_values(groups, 0x0020_9116, 0x0020_0037) or [cosines]
        # Frames in different planes have no common orientation.
        cosines = (
            orientations[0] if all(is_same_plane(orientations[0], orientation) for orientation in orientations) else ()
        )
        positions = tuple(_find_group_values(groups, 0x0020_9113, 0x0020_0032))
        slopes, intercepts = (_find_group_values(groups, 0x0028_9145, tag) for tag in (0x0028_1053, 0x0028_1052))
        rescales = tuple(
            (slope[0] or 1, intercept[0])
            for slope, intercept in zip(slopes, intercepts, strict=False)
            if slope and intercept
        )
    return DicomImage(
        path=path,
        series_uid=get_text("0020|000e"),
        study_uid=get_text("0020|000d"),
        patient=get_text("0010|0020"),
        date=get_text("0008|0020") or get_text("0008|0021") or get_text("0008|0022"),
        accession=get_text("0008|0050"),
        description=get_text("0008|103e"),
        modality=get_text("0008|0060"),
        image_type=get_text("0008|0008"),
        kernel=get_text("0018|1210"),
        size=reader.GetSize(),
        is_color=reader.GetNumberOfComponents() > 1,
        pixel_spacing_mm=pixel_spacing_mm,
        cosines=cosines,
        positions=positions,
        rescales=rescales,
    )


def is_same_plane(first: FloatTuple, second: FloatTuple) -> bool:
    return len(first) == len(second) and all(abs(a - b) < 0.002 for a, b in zip(first, second, strict=True))


def _parse_decimals(text: str) -> FloatTuple:
    try:
        return tuple(float(part) for part in text.strip(" \0").split("\\"))
    except ValueError:
        return ()


def _encode_tag(tag: int) -> bytes:
    return (tag >> 16).to_bytes(2, "little") + (tag & 0xFFFF).to_bytes(2, "little")


def _read_functional_groups(path: Path) -> bytes:
    """Return the bytes of the functional groups, which describe the frames of an enhanced DICOM file.

    SimpleITK does not expose them, and assumes that frames are ordered, evenly spaced and rescaled like the first.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match = re.search(rb"\x00\x52[\x29\x30]\x92", data)
        return data[match.start() : data.find(_encode_tag(0x7FE0_0010), match.start())] if match else b""


def _find_group_values(groups: bytes, sequence_tag: int, element_tag: int) -> list[FloatTuple]:
    """Return the decimals of `element_tag` for each occurrence of `sequence_tag`: one if shared, else per frame."""
    length_pattern = rb"(?:DS(..)|(..)\0\0)"  # With explicit or implicit value representation.
    pattern = (
        re.escape(_encode_tag(sequence_tag)) + rb".{12,256}?" + re.escape(_encode_tag(element_tag)) + length_pattern
    )
    return [
        _parse_decimals(
            groups[match.end() : match.end() + int.from_bytes(match[1] or match[2], "little")].decode("latin-1")
        )
        for match in re.finditer(pattern, groups, re.DOTALL)
    ]
