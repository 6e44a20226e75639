"""The accuracy of computed masks and measurements on real patients, as in docs/measurements.md.

    python -m benchmarks.measurement_accuracy COHORTS LCTSC [--sections SECTION...]

COHORTS has a directory for each of covid_seg, effusions, tuberculosis, mosmed and mosmed_lesions. Each has scans/ and,
with the same file names, its references in lungs/, lesions/ or effusions/. mosmed has labels.csv with id, grade and
split. LCTSC has scans/ and masks/.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import tbpipe
from benchmarks.alterations import add_colon_gas, consolidate_lung, sharpen_scan
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan

type Rows = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Directories:
    cohorts: Path
    lctsc: Path


def segment_scans(cohort: Path) -> Iterator[tuple[Path, Scan, Mask]]:
    for path in sorted((cohort / "scans").glob("*.nii.gz")):
        scan = tbpipe.read_scan(path)
        yield path, scan, tbpipe.segment_lungs(scan)


def read_reference(scan_path: Path, directory_name: str) -> np.ndarray:
    image = nibabel.load(scan_path.parents[1] / directory_name / scan_path.name)
    return np.asarray(nibabel.as_closest_canonical(image).dataobj) > 0


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def format_values(values: pd.Series, digits: int) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def score_opacities(examination: tbpipe.Examination, lesions: np.ndarray) -> float:
    regions = examination.regions()
    empty = np.zeros_like(lesions)
    return compute_dice(np.any([regions.get(name, empty) for name in ("ground_glass", "dense", "nodular")], 0), lesions)


def evaluate_covid_seg(directories: Directories) -> Rows:
    records = []
    for path, scan, mask in segment_scans(directories.cohorts / "covid_seg"):
        lungs = read_reference(path, "lungs")
        lesions = read_reference(path, "lesions")
        examination = tbpipe.Examination(scan, mask)
        scores = {
            "lung_dice": compute_dice(mask > 0, lungs),
            "opacity_dice": score_opacities(examination, lesions),
            "reference_pct": 100 * lesions.sum() / lungs.sum(),
        }
        records.append(examination.measurements() | scores)
    table = pd.DataFrame(records)
    yield "lungs, mean Dice", f"{table.lung_dice.mean():.3f} (min {table.lung_dice.min():.3f})"
    yield "opacities, mean Dice", f"{table.opacity_dice.mean():.3f} ({format_values(table.opacity_dice, 2)})"
    errors = table.involved_pct - table.reference_pct
    yield "`involved_pct`, mean absolute error", f"{errors.abs().mean(skipna=False):.2f} ({format_values(errors, 1)})"
    yield "`involved_pct`, Spearman", f"{spearmanr(table.involved_pct, table.reference_pct).statistic:.3f}"
    yield "fluid, mL", format_values(table.total_fluid_ml, 0)
    yield "cavities, mL", format_values(table.total_cavity_ml, 1)


def evaluate_mosmed_lesions(directories: Directories) -> Rows:
    scores = [
        score_opacities(tbpipe.Examination(scan, mask), read_reference(path, "lesions"))
        for path, scan, mask in segment_scans(directories.cohorts / "mosmed_lesions")
    ]
    yield "opacities, mean Dice", f"{np.mean(scores):.3f}"


def evaluate_mosmed(directories: Directories) -> Rows:
    labels = pd.read_csv(directories.cohorts / "mosmed/labels.csv").query("split == 'train'")
    scans = (tbpipe.read_scan(directories.cohorts / f"mosmed/scans/{scan_id}.nii.gz") for scan_id in labels.id)
    table = pd.DataFrame([tbpipe.measure_lungs(scan, tbpipe.segment_lungs(scan)) for scan in scans], labels.index)
    yield "median `involved_pct`, grades 0 to 3", format_values(table.involved_pct.groupby(labels.grade).median(), 1)
    fluid_ml = table.total_fluid_ml[labels.grade == 0].dropna()
    yield "grade 0 with 10 mL of fluid or more", f"{(fluid_ml >= 10).sum()} of {len(fluid_ml)}"
    yield "scans without `involved_pct`", f"{table.involved_pct.isna().sum()} of {len(table)}"


def evaluate_effusions(directories: Directories) -> Rows:
    records = []
    for path, scan, mask in segment_scans(directories.cohorts / "effusions"):
        reference = read_reference(path, "effusions")
        fluid = tbpipe.Examination(scan, mask).regions().get("fluid", np.zeros_like(reference))
        records.append((compute_dice(fluid, reference), fluid.sum() * scan.voxel_ml, reference.sum() * scan.voxel_ml))
    table = pd.DataFrame(records, columns=["dice", "fluid_ml", "reference_ml"])
    large = table[table.reference_ml > 50]
    yield "over 50 mL, mean Dice", f"{large.dice.mean():.3f} ({format_values(large.dice, 2)})"
    yield "over 50 mL, error of the total volume", f"{large.fluid_ml.sum() / large.reference_ml.sum() - 1:+.0%}"
    yield "fluid, mL", f"{format_values(table.fluid_ml, 0)} (outlined: {format_values(table.reference_ml, 0)})"


def evaluate_tuberculosis(directories: Directories) -> Rows:
    for path, scan, mask in segment_scans(directories.cohorts / "tuberculosis"):
        values = tbpipe.measure_lungs(scan, mask)
        names = ("involved_pct", "total_cavity_ml", "total_calcified_ml", "total_fluid_ml", "total_nodule_count")
        yield path.name.removesuffix(".nii.gz"), ", ".join(f"`{name}` {values[name]:.1f}" for name in names)


def evaluate_lctsc(directories: Directories) -> Rows:
    records = []
    sharp_records = []
    for path, scan, mask in segment_scans(directories.lctsc):
        records.append(
            tbpipe.measure_lungs(scan, mask) | {"dice": compute_dice(mask > 0, read_reference(path, "masks"))}
        )
        sharp_scan = sharpen_scan(scan, gain=2, noise_hu=60)
        sharp_records.append(tbpipe.measure_lungs(sharp_scan, tbpipe.segment_lungs(sharp_scan)))
    table = pd.DataFrame(records)
    sharp_table = pd.DataFrame(sharp_records)
    yield "lungs, mean Dice", f"{table.dice.mean():.3f}"
    for name in ("involved_pct", "total_fluid_ml", "total_calcified_ml", "total_nodule_count"):
        yield f"`{name}`", f"{format_values(table[name], 1)}; sharp and noisy: {format_values(sharp_table[name], 1)}"


def evaluate_alterations(directories: Directories) -> Rows:
    """Alter every second scan of covid_seg, which the network was not trained on."""
    records = []
    for index, (_, scan, mask) in enumerate(islice(segment_scans(directories.cohorts / "covid_seg"), 1, None, 2)):
        record = {"original": tbpipe.measure_lungs(scan, mask)["burden_points"]}
        for extent, height_fraction in (("apex", 0.25), ("lung", 1)):
            solid_scan, region = consolidate_lung(scan, mask, LEFT if index % 2 else RIGHT, height_fraction)
            solid_mask = tbpipe.segment_lungs(solid_scan)
            record[f"{extent}_recall"] = (solid_mask[region] > 0).mean()
            for origin, lungs in (("computed", solid_mask), ("supplied", mask)):
                record[f"{extent}, {origin}"] = tbpipe.measure_lungs(solid_scan, lungs)["burden_points"]
        colon_scan, gas = add_colon_gas(scan, mask)
        records.append(record | {"gas_ml": np.count_nonzero(tbpipe.segment_lungs(colon_scan)[gas]) * scan.voxel_ml})
    table = pd.DataFrame(records)
    yield "solid apex, fraction inside the computed mask", format_values(table.apex_recall, 2)
    for name in table.filter(like=", "):
        change = table[name] - table.original
        counts = f"{(change > 0).sum()} higher, {change.isna().sum()} empty, {(change <= 0).sum()} not higher"
        yield f"`burden_points` with a solid {name} mask", counts
    yield "1.5 L of colon gas, mL inside the mask", format_values(table.gas_ml, 0)


SECTIONS = {
    "covid_seg": evaluate_covid_seg,
    "effusions": evaluate_effusions,
    "tuberculosis": evaluate_tuberculosis,
    "lctsc": evaluate_lctsc,
    "mosmed_lesions": evaluate_mosmed_lesions,
    "alterations": evaluate_alterations,
    "mosmed": evaluate_mosmed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohorts", type=Path)
    parser.add_argument("lctsc", type=Path)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    print("| cohort | quantity | result |\n|---|---|---|")
    for section in arguments.sections:
        for quantity, result in SECTIONS[section](Directories(arguments.cohorts, arguments.lctsc)):
            print(f"| {section} | {quantity} | {result} |", flush=True)


if __name__ == "__main__":
    main()
