import gzip
import re
import zlib

import numpy as np
import pytest
import SimpleITK as sitk

from tbpipe.errors import InputError
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.io.formats import list_scan_files, strip_scan_suffix
from tests.imaging.chests import assert_scans_equal, get_test_chest, reorient_volume, save_volume

SCAN, _ = get_test_chest()
LPS = reorient_volume(SCAN.hu, SCAN.affine, "LPS")


def remove_header_fields(path, keys):
    path.write_text(re.sub(f"(?m)^({keys}) ?[:=].*\n", "", path.read_text()))
    return path


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_all_files_of_an_image_are_read_and_listed(tmp_path, suffix, compress):
    path = save_volume(tmp_path / f"a scan{suffix}", *LPS, compress=compress)
    assert_scans_equal(read_scan(path), SCAN)
    assert set(list_scan_files(path)) == set(tmp_path.iterdir())


@pytest.mark.parametrize("data_file", ["LIST\ns01.raw\ns02.raw\ns03.raw", "s%02d.raw 1 3 1"])
@pytest.mark.parametrize("header", ["a.mhd", "a.nhdr"])
def test_per_slice_data_files_are_listed(tmp_path, header, data_file):
    key = "ElementDataFile = " if header == "a.mhd" else "NRRD0004\ndata file: "
    (tmp_path / header).write_text(f"{key}{data_file}\n")
    assert [path.name for path in list_scan_files(tmp_path / header)] == [header, "s01.raw", "s02.raw", "s03.raw"]


def test_strip_scan_suffix_removes_only_scan_suffixes():
    assert [strip_scan_suffix(name) for name in ("007.nii.gz", "a.b.MHD", "1.2.840.10")] == ["007", "a.b", "1.2.840.10"]


@pytest.mark.parametrize(
    ("suffix", "keys", "missing_field"),
    [
        (".mhd", "TransformMatrix", "orientation"),
        (".mhd", "Offset", "position"),
        (".nhdr", "space origin", "position"),
    ],
)
def test_missing_geometry_raises_unless_orientation_is_overridden(tmp_path, suffix, keys, missing_field):
    path = remove_header_fields(save_volume(tmp_path / f"scan{suffix}", *LPS), keys)
    with pytest.raises(InputError, match=f"no {missing_field}.*reading.orientation"):
        read_scan(path)
    np.testing.assert_array_equal(read_scan(path, ReadingSettings(orientation="LPS")).hu, SCAN.hu)


def test_non_anatomical_nrrd_space_has_no_orientation(tmp_path):
    path = save_volume(tmp_path / "scan.nhdr", *LPS)
    path.write_text(path.read_text().replace("space: left-posterior-superior", "space dimension: 3"))
    with pytest.raises(InputError, match="no orientation"):
        read_scan(path)


@pytest.mark.parametrize(("suffix", "keys"), [(".mhd", "ElementSpacing"), (".nhdr", "space( directions| origin)?")])
def test_missing_spacing_always_raises(tmp_path, suffix, keys):
    with pytest.raises(InputError, match="no voxel spacing"):
        read_scan(
            remove_header_fields(save_volume(tmp_path / f"scan{suffix}", *LPS), keys),
            ReadingSettings(orientation="LPS"),
        )


@pytest.mark.parametrize(("unit", "mm_per_unit"), [("cm", 10), ("meter", 1000), ("mm", 1)])
@pytest.mark.parametrize("name", ["scan.nhdr", "scan.mhd"])
def test_units_are_converted_to_mm(tmp_path, name, unit, mm_per_unit):
    path = save_volume(tmp_path / name, SCAN.hu, np.diag([1 / mm_per_unit] * 3 + [1]) @ SCAN.affine)
    header = path.read_text().replace("kinds", "space units:" + f' "{unit}"' * 3 + "\nkinds")
    path.write_text(header.replace("DimSize", f"DistanceUnits = {unit}\nDimSize"))
    assert_scans_equal(read_scan(path), SCAN)


@pytest.mark.parametrize("name", ["scan.nrrd", "scan.mha"])
@pytest.mark.parametrize("corruption", ["truncated", "truncated compressed", "bit flip compressed"])
def test_corrupt_file_raises(tmp_path, name, corruption):
    path = save_volume(tmp_path / name, *LPS, compress="compressed" in corruption)
    original_bytes = path.read_bytes()
    for offset in range(-5000, -4980):
        data = bytearray(original_bytes)
        data[offset] ^= 4
        path.write_bytes(data[:offset] if "truncated" in corruption else data)
        with pytest.raises(InputError, match=f"{name}: the file is truncated or corrupt"):
            read_scan(path)


def test_compressed_metaimage_requires_all_voxels_but_no_size_field(tmp_path):
    path = save_volume(tmp_path / "scan.mha", *LPS, compress=True)
    header, stream = path.read_bytes().split(b"= LOCAL\n")
    header = re.sub(rb"CompressedDataSize.*\n", b"", header) + b"= LOCAL\n"
    path.write_bytes(header + stream)
    assert_scans_equal(read_scan(path), SCAN)
    path.write_bytes(header + zlib.compress(zlib.decompress(stream)[:-2]))
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_scan(path)


@pytest.mark.parametrize("byte_skip", [6, -1])
def test_compressed_voxels_may_be_big_endian_and_follow_other_bytes(tmp_path, byte_skip):
    path = save_volume(tmp_path / "scan.nhdr", LPS[0].astype("i2"), LPS[1])
    data = tmp_path / "scan.raw"
    data.write_bytes(gzip.compress(b"header" + np.fromfile(data, "<i2").astype(">i2").tobytes()))
    path.write_text(path.read_text().replace("little", "big").replace(": raw", f": gzip\nbyte skip: {byte_skip}"))
    assert_scans_equal(read_scan(path), SCAN)


def test_nrrd_space_with_time_axis_is_not_assumed_lps(tmp_path):
    path = save_volume(tmp_path / "scan.nhdr", *LPS)
    header = re.sub(r"(sizes:.*)", r"\1 1", path.read_text().replace(")", ",0)")).replace(
        "dimension: 3", "dimension: 4"
    )
    header = re.sub(r"(kinds:.*)", r"\1 time", re.sub(r"(space directions:.*)", r"\1 (0,0,0,1)", header))
    path.write_text(re.sub(r"space: .*", "space: RAST", header))
    with pytest.raises(InputError, match="no orientation"):
        read_scan(path)


def test_missing_data_file_error_names_the_file(tmp_path):
    path = save_volume(tmp_path / "scan.mhd", *LPS)
    path.with_suffix(".raw").unlink()
    with pytest.raises(InputError, match=r"scan\.raw, which is missing"):
        read_scan(path)


def test_nrrd_accepts_singleton_fourth_axis(tmp_path):
    path = save_volume(tmp_path / "scan.nhdr", *LPS)
    header = re.sub(r"(sizes:.*)", r"\1 1", path.read_text()).replace("dimension: 3", "dimension: 4")
    path.write_text(re.sub(r"(kinds:.*)", r"\1 list", re.sub(r"(space directions:.*)", r"\1 none", header)))
    assert_scans_equal(read_scan(path), SCAN)


def test_metaimage_accepts_one_volume_and_rejects_two(tmp_path):
    name = "scan.mha"
    image = sitk.ReadImage(str(save_volume(tmp_path / name, *LPS)))
    sitk.WriteImage(sitk.JoinSeries([image]), str(tmp_path / name))
    assert_scans_equal(read_scan(tmp_path / name), SCAN)
    sitk.WriteImage(sitk.Compose([image, image]), str(tmp_path / name))
    with pytest.raises(InputError, match="contains 2 volumes"):
        read_scan(tmp_path / name)


def test_max_voxels_is_enforced(tmp_path):
    with pytest.raises(InputError, match=r"reading\.max_voxels"):
        read_scan(save_volume(tmp_path / "scan.mha", *LPS), ReadingSettings(max_voxels=1000))
