"""The autoencoder's three training stages. Each writes a directory of weights, curves and the description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from tbpipe.features.autoencoder import DESCRIPTION_FILE, Architecture, AutoencoderDescription, AutoencoderSettings
from tbpipe.features.autoencoder.network import Autoencoder, build_autoencoder
from tbpipe.imaging.scan import SIDES
from tbpipe.io.arrays import load_json, save_json
from tbpipe.io.files import write_text
from tbpipe.networks.training import Checkpoint, DataSource, Epoch, Schedule, train_network
from tbpipe.networks.weights import load_weights, save_weights
from tbpipe.study.sample import compute_stable_hash

Stage = Literal["joint", "side", "final"]
LungIndex = tuple[int, int]
"""The index of a scan, and of a side."""

BOTH_SIDES = "both"


@dataclass(frozen=True)
class AutoencoderTrainer:
    settings: AutoencoderSettings
    crops: Sequence[NDArray]
    """Each training scan's `SizedCropView`."""
    patients: Sequence[str]
    seed: int
    device: str = "cpu"
    get_checkpoint_path: Callable[[str], Path] | None = None
    """From the name of a network to the file that its training resumes from."""

    def train_joint(self, architecture: Architecture, output_directory: Path) -> None:
        """Train one architecture on right and left lungs together."""
        description = AutoencoderDescription(crops=self.settings.crops, architecture=architecture)
        self._train_and_save("joint", BOTH_SIDES, description, None, output_directory)

    def train_side(self, side: str, joint_directories: Sequence[Path], output_directory: Path) -> None:
        """Fine-tune the architecture with the lowest validation loss on one side's lungs."""
        best = min(joint_directories, key=_read_min_validation_loss)
        weights_path = best / f"{BOTH_SIDES}.safetensors"
        self._train_and_save("side", side, AutoencoderDescription.read(best), weights_path, output_directory)

    def train_final(self, side_directories: Sequence[Path], output_directory: Path) -> None:
        """Fine-tune each side's network on all scans, without augmentation. `side_directories` follows `SIDES`."""
        for side, directory in zip(SIDES, side_directories, strict=True):
            weights_path = directory / f"{side}.safetensors"
            self._train_and_save("final", side, AutoencoderDescription.read(directory), weights_path, output_directory)

    def train_all_stages(self, output_directory: Path) -> None:
        with TemporaryDirectory() as scratch:
            joint_directories = [Path(scratch, str(index)) for index in range(len(self.settings.architectures))]
            for architecture, directory in zip(self.settings.architectures, joint_directories, strict=True):
                self.train_joint(architecture, directory)
            for side in SIDES:
                self.train_side(side, joint_directories, Path(scratch, side))
            self.train_final([Path(scratch, side) for side in SIDES], output_directory)

    def fit_network(self, network: Autoencoder, stage: Stage, name: str, seed: int) -> list[Epoch]:
        """Train `network` on the side `name`, or on both. Each stage has a tenth of the previous learning rate."""
        settings = self.settings
        schedule = {
            "joint": Schedule(settings.joint_epochs, settings.learning_rate, patience=settings.patience),
            "side": Schedule(settings.side_epochs, settings.learning_rate / 10, patience=settings.patience),
            "final": Schedule(settings.final_epochs, settings.learning_rate / 100),
        }[stage]
        if stage != "final":
            network.augmentation.settings = settings.augmentation
        is_validation = select_validation_scans(self.patients, settings.validation_share) & (stage != "final")
        sides = [index for index, side in enumerate(SIDES) if name in (side, BOTH_SIDES)]
        training, validation = (
            [(scan, side) for scan in np.flatnonzero(rows).tolist() for side in sides]
            for rows in (~is_validation, is_validation)
        )

        def split_into_batches(lungs: Sequence[LungIndex]) -> list[Sequence[LungIndex]]:
            return [lungs[i : i + settings.lungs_per_step] for i in range(0, len(lungs), settings.lungs_per_step)]

        data = DataSource(
            draw_batches=lambda rng: split_into_batches([training[i] for i in rng.permutation(len(training))]),
            read_batch=lambda lungs: [np.stack([self.crops[scan]["voxels"][side] for scan, side in lungs])],
            validation_batches=split_into_batches(validation),
        )
        checkpoint = Checkpoint(self.get_checkpoint_path(name)) if self.get_checkpoint_path else None
        return train_network(network, data, schedule, seed, torch.device(self.device), checkpoint)

    def _train_and_save(
        self, stage: Stage, name: str, description: AutoencoderDescription, weights_path: Path | None, directory: Path
    ) -> None:
        seed = compute_stable_hash(self.seed, "autoencoder", stage, name)
        torch.manual_seed(seed)
        network = build_autoencoder(description)
        if weights_path:
            load_weights(network, weights_path)
        save_json(directory / f"{name}.curve.json", self.fit_network(network, stage, name, seed))
        save_weights(network, directory / f"{name}.safetensors")
        write_text(directory / DESCRIPTION_FILE, description.model_dump_json())


def select_validation_scans(patients: Sequence[str], fraction: float) -> NDArray[np.bool_]:
    """Select the scans of the `fraction` of patients whose ids have the lowest hashes, and at least one patient's."""
    ranked = sorted(set(patients), key=compute_stable_hash)
    return np.isin(patients, ranked[: min(max(round(fraction * len(ranked)), 1), len(ranked) - 1)])


def _read_min_validation_loss(directory: Path) -> float:
    return min(epoch["validation_loss"] for epoch in load_json(directory / f"{BOTH_SIDES}.curve.json"))
