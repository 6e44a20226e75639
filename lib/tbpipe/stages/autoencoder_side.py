"""Fine-tune the architecture with the lowest validation loss on one side's lungs."""

from pathlib import Path

from tbpipe.io.files import create_directory_atomically
from tbpipe.stages.autoencoder_io import AutoencoderTraining
from tbpipe.stages.job import Job


def run(training: AutoencoderTraining, side: str, joint: list[Path], crops: list[Path], output: Path, job: Job) -> None:
    with create_directory_atomically(output) as directory:
        training.create_trainer(crops, job).train_side(side, joint, directory)
