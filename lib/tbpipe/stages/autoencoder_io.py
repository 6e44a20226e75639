"""What the autoencoder's three training stages share."""

from pathlib import Path

from tbpipe.features.autoencoder import AutoencoderSettings
from tbpipe.features.autoencoder.training import AutoencoderTrainer
from tbpipe.methods.data import LazyArrays
from tbpipe.settings import Settings
from tbpipe.stages.job import Job
from tbpipe.stages.storage import list_value_loaders


class AutoencoderTraining(Settings):
    settings: AutoencoderSettings
    keys: list[str]
    patients: list[str]
    seed: int
    gpu: bool

    def create_trainer(self, crop_directories: list[Path], job: Job) -> AutoencoderTrainer:
        crops = LazyArrays(list_value_loaders(crop_directories, self.keys))
        device = job.select_device(self.gpu)
        return AutoencoderTrainer(self.settings, crops, self.patients, self.seed, device, job.locate_checkpoint)
