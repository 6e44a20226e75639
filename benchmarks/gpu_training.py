"""Each network's training on a GPU at the sizes of preset `full`: epoch time, GPU utilization and peak memory.

    python -m benchmarks.gpu_training [NETWORK...]

The phantoms' views are read from files, as in a study. The first epoch, which initializes CUDA, is excluded.
"""

import argparse
import logging
import tempfile
import threading
import time
from functools import cache, partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from tbpipe.allocation import reuse_freed_memory
from tbpipe.datasets.demo import generate_patient
from tbpipe.datasets.phantom import render_chest
from tbpipe.features.autoencoder import AutoencoderSettings
from tbpipe.features.autoencoder.network import Autoencoder
from tbpipe.features.autoencoder.training import BOTH_SIDES, AutoencoderTrainer
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData, LazyArrays
from tbpipe.methods.network_base import BAGS
from tbpipe.methods.registry import load_method_class
from tbpipe.networks import training
from tbpipe.networks.devices import select_device
from tbpipe.networks.supervised import STEPS_PER_EPOCH
from tbpipe.stages.storage import list_value_loaders, save_value
from tbpipe.study.targets import Labels, Target
from tbpipe.views.base import View

SCAN_COUNT = 218
PHANTOM_COUNT = 8


@cache
def render_phantoms() -> list[tuple[Scan, Mask]]:
    return [render_chest(generate_patient(index).chest, noise_hu=15, seed=index) for index in range(PHANTOM_COUNT)]


def write_views(view: View, directory: Path) -> LazyArrays:
    """Write each phantom's `view`, and return `SCAN_COUNT` arrays that cycle through those files."""
    for index, lungs in enumerate(render_phantoms()):
        save_value(directory, str(index), view.compute(*lungs))
    return LazyArrays(list_value_loaders([directory], [str(index % PHANTOM_COUNT) for index in range(SCAN_COUNT)]))


def train_autoencoder(directory: Path, device: str) -> None:
    settings = AutoencoderSettings(joint_epochs=8)
    patients = [str(index) for index in range(SCAN_COUNT)]
    trainer = AutoencoderTrainer(settings, write_views(settings.get_view(), directory), patients, 0, device)
    architecture = settings.architectures[0]
    network = Autoencoder(settings.crops.size, architecture.widths, architecture.code_size)
    trainer.fit_network(network, "joint", BOTH_SIDES, seed=0)


def train_supervised(kind: str, epoch_count: int, directory: Path, device: str) -> None:
    method = load_method_class(kind)(kind=kind, training={"steps": epoch_count * STEPS_PER_EPOCH})
    X = InputData({BAGS: write_views(method.get_view(), directory)}, SCAN_COUNT)
    y = Labels({"finding": Target(column="finding")}, np.arange(SCAN_COUNT)[:, None] % 2)
    weights_path = None
    if backbone := method.get_initial_weights():
        weights_path = directory / "backbone.safetensors"
        backbone.create(weights_path)
    method.fit(X, y, Context(y.targets, device=device, initial_weights_path=weights_path))


NETWORKS = {
    "autoencoder": train_autoencoder,
    "resnet50": partial(train_supervised, "resnet50", 3),
    "lungnet": partial(train_supervised, "lungnet", 20),
    "projections": partial(train_supervised, "projections", 60),
    "attention": partial(train_supervised, "attention", 4),
}


def measure_training(name: str, device: str) -> str:
    """Train the network `name`, and return its row of the table."""
    epoch_ends: list[float] = []
    utilization_by_time: dict[float, int] = {}
    finished = threading.Event()

    def poll_utilization() -> None:
        while not finished.wait(0.1):
            utilization_by_time[time.perf_counter()] = torch.cuda.utilization()

    # The training loop logs one record per epoch.
    training.log.setLevel(logging.INFO)
    training.log.filters = [lambda _: epoch_ends.append(time.perf_counter())]
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    poller = threading.Thread(target=poll_utilization, daemon=True)
    poller.start()
    with tempfile.TemporaryDirectory() as scratch:
        NETWORKS[name](Path(scratch), device)
    finished.set()
    poller.join()
    samples = utilization_by_time.items()
    utilization = mean(percent for timestamp, percent in samples if epoch_ends[0] < timestamp < epoch_ends[-1])
    peak_gb = torch.cuda.max_memory_reserved() / 1e9
    return f"| `{name}` | {np.diff(epoch_ends).mean():.2f} s | {utilization:.0f}% | {peak_gb:.1f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", default=NETWORKS, metavar="NETWORK", help=", ".join(NETWORKS))
    names = parser.parse_args().networks
    device = select_device(gpu=True).type
    torch.set_num_threads(2)
    reuse_freed_memory()
    print(f"{torch.cuda.get_device_name()}\n| network | epoch | GPU utilization | peak memory |\n|---|---|---|---|")
    for name in names:
        print(measure_training(name, device), flush=True)


if __name__ == "__main__":
    main()
