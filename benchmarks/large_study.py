"""Write a study like the demo, with as many phantoms as a multiple of ImageCLEF 2019's 218 + 117 scans.

python -m benchmarks.large_study DIRECTORY [--times N]
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd

from tbpipe.datasets.demo import make_demo_rows
from tbpipe.study.config import CONFIG
from tbpipe.study.shipped import SHIPPED

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--times", type=int, default=10)
    options = parser.parse_args()
    (options.directory / "config").mkdir(parents=True)
    for file in ("Snakefile", CONFIG):
        shutil.copy(SHIPPED / file, options.directory / file)
    rows = make_demo_rows(218 * options.times, 117 * options.times)
    pd.DataFrame(rows).to_csv(options.directory / "config/samples.csv", index=False)
