"""How often QC flags real scans as they are, and how often it detects faults introduced into them.

Run as `python -m benchmarks.qc_flags REAL_COHORTS [--ct DIRECTORY]`.
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.qc_perturbations import PERTURBATIONS
from tbpipe.imaging.masks import read_mask
from tbpipe.imaging.qc.detection import find_qc_flags
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.imaging.segmentation import segment_lungs
from tbpipe.io.geometry import compute_sampling_index

CLIPPED_COHORT = "covid_seg"
"""Its scans are known to be clipped, so that flag is correct and is not counted."""


def list_scans(
    cohorts: Path, ct: Path | None, split: str, mosmed_count: int
) -> Iterator[tuple[str, Path, Path | None]]:
    """Yield the cohort, the scan and any reference mask."""
    for path in sorted((cohorts / "covid_seg/scans").iterdir()):
        yield "covid_seg", path, cohorts / "covid_seg/lungs" / path.name
    for cohort in ("effusions", "tuberculosis"):
        for path in sorted((cohorts / cohort / "scans").iterdir()):
            yield cohort, path, None
    if ct:
        for path in sorted((ct / "lctsc/scans").iterdir()):
            yield "lctsc", path, ct / "lctsc/masks" / path.name
    with (cohorts / "mosmed/labels.csv").open(newline="") as file:
        scan_ids = [row["id"] for row in csv.DictReader(file) if row["split"] == split]
    # The ids are ordered by grade, so evenly spaced ones cover every grade.
    count = min(mosmed_count, len(scan_ids))
    for index in range(count):
        yield "mosmed", cohorts / "mosmed/scans" / f"{scan_ids[index * len(scan_ids) // count]}.nii.gz", None


def subsample_scan(scan: Scan, mask: Mask) -> tuple[Scan, Mask]:
    """Keep one voxel in about every 2.5 mm, since perturbing a scan at full size takes minutes."""
    strides = compute_sampling_index(scan.spacing_mm, 2.5)
    affine = scan.affine @ np.diag([*(stride.step for stride in strides), 1])
    return Scan(np.asfortranarray(scan.hu[strides]), affine), np.asfortranarray(mask[strides])


def run_perturbations(scan: Scan, mask: Mask, resegment: bool) -> dict[str, bool]:
    """Tell for each perturbation whether it raises its flag or, if it is harmless, any new flag."""
    original_names = {flag.name for flag in find_qc_flags(scan, mask)}
    outcomes = {}
    for perturbation in PERTURBATIONS:
        perturbed_scan, perturbed_mask = perturbation.apply(scan, mask)
        if resegment and perturbation.changes_scan:
            perturbed_mask = segment_lungs(perturbed_scan)
        names = {flag.name for flag in find_qc_flags(perturbed_scan, perturbed_mask)}
        if perturbation.expected_flag:
            outcomes[perturbation.description] = any(perturbation.expected_flag in name for name in names)
        else:
            outcomes[perturbation.description] = bool(names - original_names)
    return outcomes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path, help="holds covid_seg, effusions, tuberculosis and mosmed")
    parser.add_argument("--ct", type=Path, help="holds lctsc")
    parser.add_argument("--split", choices=("train", "test"), default="train", help="of mosmed")
    parser.add_argument("--mosmed", type=int, default=120, help="how many scans of mosmed to check")
    parser.add_argument("--perturbed", type=int, default=30, help="how many scans of each cohort to perturb, at most")
    parser.add_argument("--resegment", action="store_true", help="segment each perturbed scan again")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    is_flagged: dict[str, list[bool]] = defaultdict(list)
    outcomes: dict[str, list[bool]] = defaultdict(list)
    perturbed_counts: Counter[str] = Counter()
    max_seconds = 0.0
    for cohort, path, mask_path in list_scans(arguments.cohorts, arguments.ct, arguments.split, arguments.mosmed):
        scan = read_scan(path)
        masks = {"computed": segment_lungs(scan)} | ({"supplied": read_mask(mask_path, scan)} if mask_path else {})
        for source, mask in masks.items():
            start = time.process_time()
            flags = find_qc_flags(scan, mask)
            max_seconds = max(max_seconds, time.process_time() - start)
            counted = [flag for flag in flags if cohort != CLIPPED_COHORT or not flag.name.startswith("hu_clipped")]
            is_flagged[f"{cohort}, {source} masks"].append(bool(counted))
            for flag in counted:
                print(f"{path.name} ({source}): {flag.name}: {flag.message}", flush=True)
            if source == "computed" and not counted and perturbed_counts[cohort] < arguments.perturbed:
                perturbed_counts[cohort] += 1
                for description, outcome in run_perturbations(*subsample_scan(scan, mask), arguments.resegment).items():
                    outcomes[description].append(outcome)

    is_flagged["all"] = [value for values in is_flagged.values() for value in values]
    print("\n| unchanged scans | flagged |\n|---|---|")
    for name, values in is_flagged.items():
        print(f"| {name} | {sum(values)} of {len(values)} |")
    print("\n| change | expected flag | flagged |\n|---|---|---|")
    for perturbation in PERTURBATIONS:
        values = outcomes[perturbation.description]
        print(
            f"| {perturbation.description} | {perturbation.expected_flag or 'none'} | {sum(values)} of {len(values)} |"
        )
    print(f"\nThe slowest check took {max_seconds:.2f} s of CPU time.")


if __name__ == "__main__":
    main()
