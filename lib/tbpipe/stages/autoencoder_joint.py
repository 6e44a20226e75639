"""Train one architecture of the autoencoder on right and left lungs together."""

from pathlib import Path

from tbpipe.io.files import create_directory_atomically
from tbpipe.stages.autoencoder_io import AutoencoderTraining
from tbpipe.stages.job import Job


def run(training: AutoencoderTraining, crops: list[Path], output: Path, job: Job) -> None:
    with create_directory_atomically(output) as directory:
        training.create_trainer(crops, job).train_joint(training.settings.architectures[0], directory)
