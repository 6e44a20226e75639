"""Score every candidate of a sweep in some of the cross-validation fits."""

import logging
from dataclasses import replace
from pathlib import Path

from tbpipe.io.arrays import save_array
from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import LearnedInput
from tbpipe.model_selection.nested import HeldOut, get_fit_name
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import TrainingSet

log = logging.getLogger(__name__)


def run(
    search: Polymorphic[LearnedInput],
    training: TrainingSet,
    fits: list[HeldOut],
    features: list[Path],
    output: Path,
    job: Job,
) -> None:
    table = training.load_input(search.get_source(), features)
    context = training.create_context(job)
    with create_directory_atomically(output) as directory:
        for held_out in fits:
            log.info("%s", get_fit_name(held_out))
            scores = search.predict_held_out(table, training.labels, replace(context, held_out=held_out))
            save_array(directory / f"{get_fit_name(held_out)}.npy", scores)
