"""Train some of a network's cross-validation fits, and write their outputs for the held-out scans."""

from functools import partial
from pathlib import Path

from tbpipe.io.arrays import save_array
from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import Method
from tbpipe.methods.cross_validation import predict_held_out
from tbpipe.model_selection.nested import HeldOut, get_fit_name
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import TrainingSet
from tbpipe.stages.storage import save_curve


def run(
    method: Polymorphic[Method],
    training: TrainingSet,
    fits: list[HeldOut],
    data: list[Path],
    backbone: Path | None,
    output: Path,
    job: Job,
) -> None:
    X = training.load_inputs(method.get_inputs(), data)
    context = training.create_context(job, backbone)
    with create_directory_atomically(output) as directory:
        for held_out in fits:
            outputs = predict_held_out(method, X, training.labels, context, held_out, partial(save_curve, directory))
            save_array(directory / f"{get_fit_name(held_out)}.npy", outputs)
