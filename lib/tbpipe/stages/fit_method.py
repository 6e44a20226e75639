"""Cross-validate a method that needs no GPU, then fit it on all training scans and save it."""

from functools import partial
from pathlib import Path

import numpy as np

from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import Method
from tbpipe.methods.cross_validation import compute_probabilities
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import TrainingSet, save_final_fit
from tbpipe.stages.storage import save_curve, save_predictions


def run(method: Polymorphic[Method], training: TrainingSet, data: list[Path], output: list[Path], job: Job) -> None:
    cv_output, final_output = output
    X = training.load_inputs(method.get_inputs(), data)
    context = training.create_context(job)
    with create_directory_atomically(cv_output) as directory:
        nested = method.cross_validate(X, training.labels, context, partial(save_curve, directory))
        outputs = nested.astype(np.float32)
        save_predictions(directory, outputs, compute_probabilities(method, outputs, training.targets, nested=True))
    with create_directory_atomically(final_output) as directory:
        save_final_fit(method, X, training.labels, context, directory)
