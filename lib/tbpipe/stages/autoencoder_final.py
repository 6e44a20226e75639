"""The autoencoder's last stage: each side's copy on all training scans, unaugmented."""

from pathlib import Path

from tbpipe.io.files import write_atomically
from tbpipe.methods.autoencoder_settings import AutoencoderSettings, TrainedAutoencoder
from tbpipe.stages.autoencoder_training import train_into
from tbpipe.stages.running import Runtime


def run(
    sides: dict[str, Path],
    crops: list[Path],
    patients: list[str],
    settings: AutoencoderSettings,
    seed: int,
    out: Path,
    runtime: Runtime,
) -> None:
    with write_atomically(out) as draft:
        for side, folder in sides.items():
            start = folder / f"{side}.safetensors"
            train_into(
                draft, "final", side, TrainedAutoencoder.read(folder), start, crops, patients, settings, seed, runtime
            )
