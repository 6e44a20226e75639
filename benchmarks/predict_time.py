"""Time `tbpipe predict` on one scan of 512 x 512 x 128 voxels without a mask, including start-up.

    taskset -c 0,1 python -m benchmarks.predict_time MODEL SCAN

SCAN is any chest CT. It is resampled to that size and stored as .nii.gz.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.scans import create_resampled_scan, write_nifti


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        scan_path, _ = write_nifti(*create_resampled_scan(arguments.scan, (512, 512, 128)), Path(temporary_directory))
        command = [
            Path(sys.executable).with_name("tbpipe"),
            "predict",
            arguments.model,
            scan_path,
            "--out",
            temporary_directory,
        ]
        cpu_seconds = 0.0
        for _ in range(arguments.runs):
            start_time = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            elapsed_seconds = time.perf_counter() - start_time
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            previous_cpu_seconds = cpu_seconds
            cpu_seconds = usage.ru_utime + usage.ru_stime
            print(f"{elapsed_seconds:.1f} s, {cpu_seconds - previous_cpu_seconds:.1f} s of CPU")


if __name__ == "__main__":
    main()
