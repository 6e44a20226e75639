"""How the networks trained, and what each method cost."""

import pandas as pd

from tbpipe.reporting import figures
from tbpipe.reporting.blocks import Block, Figure, Section, Table, Text
from tbpipe.reporting.comparison import Comparison, StudyRecord
from tbpipe.reporting.formatting import format_count, make_file_stem
from tbpipe.reporting.tables import make_plain_table


def build_training_section(comparison: Comparison, study: StudyRecord) -> Section:
    blocks: list[Block] = []
    if study.curves:
        caption = (
            "Training curves. Supervised networks train for a fixed budget. Only the autoencoder stops early; "
            "its later stages have a curve for each side."
        )
        blocks.append(
            Figure("training-curves", caption, figures.plot_training_curves(study.curves, comparison.synthetic))
        )
    for examples in () if comparison.anonymous else study.reconstructions:
        caption = (
            f"What the embeddings of {examples.method} keep: the middle coronal slice of some training scans' lungs."
        )
        files = figures.plot_reconstructions(examples, comparison.synthetic)
        blocks.append(Figure(f"reconstructions-{make_file_stem(examples.method)}", caption, files))
    blocks.append(_make_compute_time_table(comparison, study))
    if untimed := sum(entry.untimed_jobs for entry in study.compute_times):
        blocks.append(
            Text(
                f"The times are too low: the benchmark files of {format_count(untimed, 'job')} are missing.", "warning"
            )
        )
    return Section("training", "Training", blocks)


def _make_compute_time_table(comparison: Comparison, study: StudyRecord) -> Table:
    rows = []
    for method in comparison.methods:
        needed = [entry for entry in study.compute_times if method in entry.methods]
        own = sum(entry.core_seconds for entry in needed if entry.owner == method) / 60
        total = sum(entry.core_seconds for entry in needed) / 60
        rows.append((method, own, total - own, total))
    whole = sum(entry.core_seconds for entry in study.compute_times) / 60
    caption = (
        "Compute time in core-minutes: each job's duration times its threads, GPU or not. The total is what the "
        f"method would cost alone, with its masks, views and other methods. All together took {whole:.1f}."
    )
    data = pd.DataFrame(rows, columns=["method", "own jobs", "shared jobs", "total"])
    return make_plain_table("compute-time", caption, data.round(2))
