"""Apply a frozen backbone to the images of a shard of scans."""

from pathlib import Path
from typing import NoReturn

from tbpipe.inputs import ArtifactStore, Case, ScanInput
from tbpipe.io.files import create_directory_atomically
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.storage import list_value_loaders, save_value


def run(
    features: Polymorphic[ScanInput],
    keys: list[str],
    gpu: bool,
    views: list[Path],
    backbone: Path,
    output: Path,
    job: Job,
) -> None:
    artifacts = ArtifactStore({"backbone": backbone}, job.select_device(gpu))
    _, view = features.list_chain()
    with create_directory_atomically(output) as directory:
        for key, load_images in zip(keys, list_value_loaders(views, keys), strict=True):
            save_value(directory, key, features.evaluate(Case(_refuse_scan, providers={view: load_images}), artifacts))


def _refuse_scan() -> NoReturn:
    raise RuntimeError("The rule frozen_features has views as its input, and no scans")
