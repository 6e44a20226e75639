"""The demo study's synthetic patients. Each is a deterministic function of its number."""

from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform

from tbpipe.datasets.phantom import Cavity, Chest, Lesion, Lung, Side, Triple, render_chest
from tbpipe.io.files import write_atomically

STORED_AXES = ("RAS", "LPS", "LAS", "LPI")
SITES = ("north", "south")
FINDINGS = ("left_affected", "right_affected", "calcification", "caverns", "pleurisy", "capacity_decrease")
_LESION_OFFSETS_MM = ((-8, -4, 52), (14, 14, 14), (2, -26, 4), (22, -8, -20))
"""Lesion offsets that stay inside a shrunken lung with an effusion, and far enough apart not to hide each other."""


@dataclass(frozen=True)
class Patient:
    chest: Chest
    labels: dict[str, int]
    """`severity`, a grade from 1 (critical) to 5 of which 1 to 3 count as high, then each of `FINDINGS` as 0 or 1."""
    metadata: dict[str, int | str]


def generate_patient(number: int) -> Patient:
    rng = np.random.default_rng([2019, number])
    findings = _draw_findings(number)
    affected: list[Side] = [side for side in ("right", "left") if findings[f"{side}_affected"]]
    offsets_mm = {side: rng.permutation(_LESION_OFFSETS_MM).tolist() for side in ("right", "left")}

    def draw_offset_mm(side: Side) -> Triple:
        return _convert_to_triple(offsets_mm[side].pop() + rng.uniform(-4, 4, 3))

    def draw_side(sides: list[Side]) -> Side:
        candidates: list[Side] = sides or ["right", "left"]
        return candidates[rng.integers(len(candidates))]

    lesions = [
        Lesion(side, draw_offset_mm(side), _convert_to_triple(rng.uniform(11, 21, 3)))
        for side in affected
        for _ in range(rng.integers(1, 3))
    ]
    if findings["caverns"]:
        side = draw_side(affected)
        lesions.append(
            Cavity(side, draw_offset_mm(side), _convert_to_triple(rng.uniform(10, 15, 3)), wall_mm=rng.uniform(5, 7))
        )
    if findings["calcification"]:
        side = draw_side([])
        lesions.append(
            Lesion(side, draw_offset_mm(side), _convert_to_triple(rng.uniform(6, 9, 3)), hu=rng.uniform(700, 1200))
        )
    effusion_side = draw_side(affected)
    shrunken_side = draw_side(affected)
    right, left = (
        Lung(
            effusion_mm=rng.uniform(20, 36) * (findings["pleurisy"] and side == effusion_side),
            shrinkage=rng.uniform(0.6, 1) * (findings["capacity_decrease"] and side == shrunken_side),
        )
        for side in ("right", "left")
    )

    sex = "female" if rng.random() < 0.4 else "male"
    age = int(rng.integers(18, 80))
    smoker = int(rng.random() < 0.5)
    relapse = int(rng.random() < 0.35)
    burden = (
        sum(findings.values()) - 3.2 + (age - 49) / 25 + (smoker - 0.5) + 1.5 * (relapse - 0.35) + rng.normal(0, 0.5)
    )
    grade = 5 - int(np.digitize(burden, (-1.4, 0, 1, 2)))
    scale = _convert_to_triple(rng.uniform(0.95, 1.04, 3) - 0.04 * (sex == "female"))
    return Patient(
        Chest(scale, rng.uniform(-880, -790), right=right, left=left, lesions=tuple(lesions)),
        labels={"severity": grade, **{name: int(is_present) for name, is_present in findings.items()}},
        metadata={"age": age, "sex": sex, "smoker": smoker, "relapse": relapse},
    )


def _draw_findings(number: int) -> dict[str, bool]:
    """Draw findings stratified in blocks of six patients, so that even a small cohort has both classes of each."""
    block, row = divmod(number, 6)
    rng = np.random.default_rng([6, block])
    ranks = {name: rng.permutation(6) for name in FINDINGS}
    findings = {name: rank < (4 if name == "right_affected" else 3) for name, rank in ranks.items()}
    # A cavern is also a lesion, so it is assigned to patients with an affected lung.
    is_unaffected = ~(findings["left_affected"] | findings["right_affected"])
    findings["caverns"] = np.argsort(np.lexsort((ranks["caverns"], is_unaffected))) < 3
    return {name: bool(is_present[row]) for name, is_present in findings.items()}


def _convert_to_triple(values: np.ndarray) -> Triple:
    first, second, third = values.tolist()
    return first, second, third


def write_phantom(number: int, image_path: Path, mask_path: Path) -> None:
    """Write a patient's scan and lung mask as NIfTI. The stored orientation varies, as it does between scanners."""
    scan, lungs = render_chest(generate_patient(number).chest, noise_hu=15, seed=number)
    transform = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(STORED_AXES[number % len(STORED_AXES)]))
    for path, voxels in ((image_path, np.rint(scan.hu).astype(np.int16)), (mask_path, lungs)):
        volume = nibabel.Nifti1Image(voxels, scan.affine).as_reoriented(transform)
        volume.header.set_xyzt_units("mm")
        with write_atomically(path) as temporary_path:
            nibabel.save(volume, temporary_path)


def make_demo_rows(train_count: int, test_count: int) -> list[dict[str, str]]:
    """Return the sample sheet's rows, without folds. Patients are numbered from 0, the training set first."""
    rows = []
    for number in range(train_count + test_count):
        patient = generate_patient(number)
        row = {
            "scan": f"phantom_{number:03}",
            "image": f"results/phantoms/{number}.nii.gz",
            "mask": f"results/phantoms/{number}_mask.nii.gz",
            "patient": f"patient_{number:03}",
            "site": SITES[number // 6 % len(SITES)],
            "set": "train" if number < train_count else "test",
        }
        rows.append(row | {name: str(value) for name, value in {**patient.labels, **patient.metadata}.items()})
    return rows
