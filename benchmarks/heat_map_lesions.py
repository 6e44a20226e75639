"""How often a heat map's peak lies in an outlined lesion, beside the rate for a random lung voxel.

    python -m benchmarks.heat_map_lesions MODEL SCANS LESIONS --target NAME [--methods NAME ...]

SCANS and LESIONS hold NIfTI files of the same names, on the same grids.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

import tbpipe


def read_lesions(path: Path) -> NDArray[np.bool_]:
    """Return the outlined voxels, with the axes of `Scan.hu`."""
    return np.asarray(nib.as_closest_canonical(nib.Nifti1Image.from_filename(path)).dataobj) > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "scans", "lesions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--methods", nargs="+", default=["extent", "attention"])
    options = parser.parse_args()

    model = tbpipe.load_model(options.model)
    print("| map | peak in a lesion | 95% interval | a random lung voxel |\n|---|---|---|---|")
    for method in options.methods:
        hits = []
        lesion_fractions = []
        for path in sorted(options.lesions.iterdir()):
            lesions = read_lesions(path)
            prediction = model.predict(options.scans / path.name, method=method)
            peak = prediction.evidence[options.target].peak
            assert peak, f"'{method}' has no heat map"
            hits.append(bool(lesions[peak.voxel]))
            lesion_fractions.append(lesions[prediction.mask > 0].mean())
        low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
        hit_rate = f"{sum(hits)} of {len(hits)} ({np.mean(hits):.0%})"
        print(f"| `{method}` | {hit_rate} | {low:.0%} to {high:.0%} | {np.mean(lesion_fractions):.1%} |")


if __name__ == "__main__":
    main()
