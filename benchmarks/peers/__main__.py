"""Time each stage and the standard tool for it, and check that their results agree.

python -m benchmarks.peers [ROW...] [--scan CT] [--threads N] [--gpu]
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from tbpipe.allocation import limit_threads

ROWS = ("crops", "sweep", "ssim", "resnet_inference", "resnet_training", "autoencoder")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--scan", type=Path, help="a chest CT to use instead of a phantom")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpu", action="store_true", help="for the networks")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}")
    limit_threads(options.threads)

    import torch

    from benchmarks.peers.timing import Setup

    # MONAI 1.6 cannot be imported without this decorator, which torch has dropped. Nothing that is timed uses it.
    torch.jit.interface = lambda cls: cls

    print("| work | peer | peer's time | tbpipe's | ratio | agreement |\n|---|---|---|---|---|---|")
    all_agree = True
    for name in options.rows:
        for row in import_module(f"benchmarks.peers.{name}").run_comparison(Setup(options.scan, options.gpu)):
            print(row, flush=True)
            all_agree &= row.agrees
    sys.exit(None if all_agree else "Some results do not agree.")


if __name__ == "__main__":
    main()
