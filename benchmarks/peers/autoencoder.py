"""The autoencoder's epochs at 128³, with loading, augmentation and validation, on phantoms' lungs.

MONAI's network gets the same widths, latent dimension, batch size, learning rate and kinds of augmentation.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.networks.nets import AutoEncoder
from torch.nn import functional

from benchmarks.peers.timing import Row, Setup, allow_tf32, time_interleaved
from tbpipe.datasets.demo import generate_patient
from tbpipe.datasets.phantom import render_chest
from tbpipe.features.autoencoder import AutoencoderSettings
from tbpipe.features.autoencoder.network import Autoencoder
from tbpipe.features.autoencoder.training import BOTH_SIDES, AutoencoderTrainer, select_validation_scans
from tbpipe.io.arrays import save_array
from tbpipe.methods.data import LazyArrays
from tbpipe.networks.devices import select_device
from tbpipe.stages.storage import list_value_loaders, save_value

PATIENTS = [str(number) for number in range(22)]
SETTINGS = AutoencoderSettings(joint_epochs=6, lungs_per_step=4)
ARCHITECTURE = SETTINGS.architectures[0]
SIZE = SETTINGS.crops.size


def run_comparison(setup: Setup) -> Iterator[Row]:
    device = select_device(setup.gpu)
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        # MONAI reads one file per lung, and tbpipe one per scan, as in a study.
        lung_paths = np.array([[directory / f"{patient}-{side}.npy" for side in range(2)] for patient in PATIENTS])
        for index, (patient, paths) in enumerate(zip(PATIENTS, lung_paths, strict=True)):
            crops = SETTINGS.get_view().compute(*render_chest(generate_patient(index).chest, noise_hu=15, seed=index))
            save_value(directory, patient, crops)
            for path, lung in zip(paths, crops["voxels"], strict=True):
                save_array(path, lung)
        is_validation = select_validation_scans(PATIENTS, SETTINGS.validation_share)
        split = lung_paths[~is_validation].ravel().tolist(), lung_paths[is_validation].ravel().tolist()
        ours, peer = time_interleaved(
            lambda: _train_with_tbpipe(directory, device), lambda: _train_with_monai(*split, device), round_count=1
        )
    times = peer.seconds / SETTINGS.joint_epochs, ours.seconds / SETTINGS.joint_epochs
    agreement = f"validation loss after {SETTINGS.joint_epochs} epochs {ours.result:.4f}, MONAI's {peer.result:.4f}"
    workload = f"autoencoder epoch, {lung_paths.size} lungs at 128³"
    yield Row(workload, "MONAI", *times, agreement, ours.result <= peer.result)


def _train_with_tbpipe(directory: Path, device: torch.device) -> float:
    crops = LazyArrays(list_value_loaders([directory], PATIENTS))
    trainer = AutoencoderTrainer(SETTINGS, crops, PATIENTS, seed=0, device=device.type)
    torch.manual_seed(0)
    network = Autoencoder(SIZE, ARCHITECTURE.widths, ARCHITECTURE.code_size)
    curve = trainer.fit_network(network, "joint", BOTH_SIDES, seed=0)
    return min(epoch["validation_loss"] for epoch in curve)


@allow_tf32()
def _train_with_monai(train_paths: Sequence[Path], validation_paths: Sequence[Path], device: torch.device) -> float:
    torch.manual_seed(0)
    limits = SETTINGS.augmentation
    widths = ARCHITECTURE.widths
    load_steps = [
        transforms.LoadImage(),
        transforms.EnsureChannelFirst(channel_dim="no_channel"),
        transforms.ScaleIntensityRange(0, 255, 0, 1),
    ]
    augment = transforms.RandAffine(
        prob=1 - (1 - limits.probability) ** 5,
        rotate_range=[math.radians(limits.rotation_degrees)] * 3,
        shear_range=[limits.shear] * 3,
        translate_range=[limits.shift * SIZE] * 3,
        scale_range=[limits.scale] * 3,
        spatial_size=[SIZE] * 3,
        padding_mode="zeros",
        cache_grid=True,
        device=device,
    ).set_random_state(0)

    def make_loader(paths: Sequence[Path], steps: Sequence[Callable], batch_size: int) -> DataLoader:
        dataset = CacheDataset(paths, transforms.Compose(steps), progress=False)
        return DataLoader(dataset, batch_size=batch_size, shuffle=True)

    train_loader = make_loader(train_paths, [*load_steps, augment], SETTINGS.lungs_per_step)
    validation_loader = make_loader(validation_paths, load_steps, batch_size=1)
    latent_channels = ARCHITECTURE.code_size // (SIZE // 2 ** len(widths)) ** 3
    network = AutoEncoder(3, 1, 1, widths, [2] * len(widths), inter_channels=[latent_channels]).to(device)
    optimizer = torch.optim.Adam(network.parameters(), SETTINGS.learning_rate)

    def compute_loss(batch: torch.Tensor) -> torch.Tensor:
        lungs = batch.as_tensor().to(device)
        return functional.mse_loss(network(lungs), lungs)

    losses = []
    for _ in range(SETTINGS.joint_epochs):
        network.train()
        for batch in train_loader:
            optimizer.zero_grad()
            compute_loss(batch).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            losses.append(np.mean([compute_loss(batch).item() for batch in validation_loader]))
    return float(min(losses))
