"""How often a heat map's peak lies on the affected side, among scans with exactly one affected side.

    python -m benchmarks.heat_map_side MODEL SCANS LABELS [--masks DIR] [--limit N]

The peak's side is that of the lung voxel nearest to it, so the mapping from tiles to the scan is measured too.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import tbpipe
from tbpipe.batch.inputs import find_batch_inputs, join_table
from tbpipe.imaging.scan import SIDES
from tbpipe.inference.evidence import Evidence
from tbpipe.inference.prediction import Prediction
from tbpipe.io.tables import raise_errors, read_table
from tbpipe.study.targets import UNKNOWN
from tbpipe.study.values import read_labels


def find_peak_side(prediction: Prediction, evidence: Evidence) -> str:
    assert evidence.peak
    *position, slice_index = evidence.peak.voxel
    lungs = np.argwhere(prediction.mask[:, :, slice_index])
    if not len(lungs):
        return "neither"
    nearest = lungs[np.linalg.norm((lungs - position) * prediction.scan.spacing_mm[:2], axis=1).argmin()]
    return SIDES[prediction.mask[*nearest, slice_index] - 1]


def compute_peak_odds(evidence: Evidence) -> float:
    assert evidence.peak
    return evidence.peak.weight * evidence.probability / max(1 - evidence.probability, 1e-7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "scans", "labels", "--masks"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--finding", default="affected", help="the `finding` of a left and a right target")
    parser.add_argument("--limit", type=int, help="use only the first LIMIT scans with one affected side")
    options = parser.parse_args()

    model = tbpipe.load_model(options.model)
    method = next(name for name, saved in model.manifest.methods.items() if saved.kind == "attention")
    targets = model.manifest.get_targets(method)
    sided = {target.side: name for name, target in targets.items() if target.finding == options.finding}
    columns = [target.column for target in targets.values()]
    inputs = find_batch_inputs([options.scans], options.masks)
    table = read_table(options.labels, columns)
    rows = join_table(table, inputs.scans, model.manifest, None, None).rows
    scans = [scan for scan in inputs.scans if scan in rows]
    labels, errors = read_labels(table, [rows[scan] for scan in scans], targets)
    raise_errors(errors)
    pairs = zip(scans, labels, strict=True)
    one_sided = [(scan, classes) for scan, classes in pairs if {classes[name] for name in sided.values()} == {0, 1}]

    hits = defaultdict(list)
    for scan, classes in one_sided[: options.limit]:
        affected = next(side for side, name in sided.items() if classes[name])
        prediction = model.predict(scan.image, inputs.masks.get(scan), method=method)
        maps = prediction.evidence
        hits["always the right lung (baseline)"].append(affected == "right")
        # A sided target's map is confined to its lung, so the two peaks are compared, weighted by their odds.
        stronger = max((maps[name] for name in sided.values()), key=compute_peak_odds)
        is_hit = find_peak_side(prediction, stronger) == affected
        hits[f"{options.finding}: the stronger of the two maps"].append(is_hit)
        for name, target in targets.items():
            is_positive = classes[name] != UNKNOWN and target.membership[classes[name], 0]
            if target.kind != "multiclass" and not target.side and is_positive:
                hits[f"{name}, where it is positive"].append(find_peak_side(prediction, maps[name]) == affected)

    print(f"Maps of '{method}'.\n\n| map | peak on the affected side | 95% interval |\n|---|---|---|")
    for name, outcomes in hits.items():
        low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
        hit_rate = f"{sum(outcomes)} of {len(outcomes)} ({np.mean(outcomes):.0%})"
        print(f"| {name} | {hit_rate} | {low:.0%} to {high:.0%} |")


if __name__ == "__main__":
    main()
