"""The report's figures. Each plot function returns an SVG and a PDF with editable text, by file extension."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tbpipe.reporting.comparison import Comparison, Curve, Reconstructions
from tbpipe.reporting.evaluation import MEAN_OF_ALL, Evaluation
from tbpipe.reporting.formatting import SYNTHETIC, get_set_title
from tbpipe.reporting.metrics import compute_calibration_curve, compute_roc_curve
from tbpipe.reporting.net_benefit import TREAT_ALL, TREAT_NONE

WIDTH_IN = 11.0
BEST_METHOD_COLOR = "#1c2530"
GRAY = "#aab2bb"
# From Paul Tol's palettes, which remain distinguishable with most color vision deficiencies.
COLORS = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#33bbee", "#aa4499", "#999933", "#332288", "#ddaa33", "#ee99aa")
MAX_CALIBRATION_CURVES = 3
"""The number of methods whose calibration curve is plotted."""
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # User-defined names may contain "$" and must not be parsed as mathtext.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tbpipe",
    "pdf.fonttype": 42,
}


@dataclass
class _Plot:
    figure: Figure
    axes: list[Axes]
    files: dict[str, bytes] = field(default_factory=dict)


@contextmanager
def _create_plot(
    row_count: int,
    column_count: int,
    panel_height_in: float,
    synthetic: bool,
    extra_bottom_margin_in: float = 0,
    left_margin_in: float = 0.6,
    column_gap: float = 0.36,
) -> Iterator[_Plot]:
    """Yield a grid of axes, and render it into `_Plot.files` on exit.

    The margins are fixed, since an automatic layout would render the figure twice. `column_gap` is a fraction of
    a panel's width.
    """
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        top_margin_in = 0.3 + 0.25 * synthetic
        bottom_margin_in = 0.5 + extra_bottom_margin_in
        row_gap_in = 0.75
        height_in = top_margin_in + bottom_margin_in + row_count * panel_height_in + (row_count - 1) * row_gap_in
        figure = Figure((WIDTH_IN, height_in))
        layout = {
            "left": left_margin_in / WIDTH_IN,
            "right": 0.985,
            "top": 1 - top_margin_in / height_in,
            "bottom": bottom_margin_in / height_in,
            "wspace": column_gap,
            "hspace": row_gap_in / panel_height_in,
        }
        plot = _Plot(figure, list(figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=layout).flat))
        if synthetic:
            figure.text(0.985, 1 - 0.04 / height_in, SYNTHETIC, ha="right", va="top", size=8, color="#8a5a00")
        yield plot
        for extension, date_key in (("svg", "Date"), ("pdf", "CreationDate")):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, metadata={date_key: None})
            plot.files[extension] = buffer.getvalue()


def plot_mean_aucs(comparison: Comparison) -> dict[str, bytes]:
    """Draw a forest plot of the mean AUCs, with one panel per set."""
    evaluations = [evaluation for evaluation in comparison.evaluations if evaluation.rank_methods(MEAN_OF_ALL)]
    methods = [
        method
        for method in comparison.methods
        if any(evaluation.has_predictions(method, MEAN_OF_ALL) for evaluation in evaluations)
    ]
    lower_bounds = [
        evaluation.compute_auc(method, MEAN_OF_ALL).interval.low
        for evaluation in evaluations
        for method in evaluation.rank_methods(MEAN_OF_ALL)
    ]
    with _create_plot(1, len(evaluations), 0.3 + 0.2 * len(methods), comparison.synthetic, left_margin_in=2.2) as plot:
        for axes, evaluation in zip(plot.axes, evaluations, strict=True):
            for method in evaluation.rank_methods(MEAN_OF_ALL):
                auc = evaluation.compute_auc(method, MEAN_OF_ALL).interval
                row_index = methods.index(method)
                axes.plot([auc.low, auc.high], [row_index, row_index], color=_get_color(comparison, method))
                axes.plot(auc.value, row_index, "o", color=_get_color(comparison, method))
            axes.axvline(0.5, color=GRAY, linestyle=":")
            axes.set_yticks(range(len(methods)), [name[:30] if axes is plot.axes[0] else "" for name in methods])
            axes.set(xlim=(np.nanmin([0.5, *lower_bounds]) - 0.03, 1.01), ylim=(len(methods) - 0.4, -0.6))
            axes.set(title=get_set_title(evaluation.name), xlabel="Mean AUC over all targets")
    return plot.files


def plot_roc_and_calibration(comparison: Comparison, column: str) -> dict[str, bytes]:
    """Plot the ROC and calibration curves of one probability `column`, with one panel of each per set."""
    evaluations = [evaluation for evaluation in comparison.evaluations if evaluation.rank_methods(column)]
    methods = sorted(
        (method for method in comparison.methods if evaluations[0].has_predictions(method, column)),
        key=lambda method: method != comparison.select_featured_method(column),
    )
    panel_height_in = 2.15 if len(evaluations) > 1 else 3
    legend_height_in = 0.1 + 0.19 * math.ceil(len(methods) / 6)
    with _create_plot(1, 2 * len(evaluations), panel_height_in, comparison.synthetic, legend_height_in) as plot:
        for index, evaluation in enumerate(evaluations):
            roc_axes = plot.axes[index]
            calibration_axes = plot.axes[len(evaluations) + index]
            _draw_curves(roc_axes, calibration_axes, comparison, evaluation, column, methods)
            title = f"{column[:24]}, {get_set_title(evaluation.name).lower()}"
            roc_axes.set(title=title, xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity")
            calibration_axes.set(title=title, xlabel="Predicted probability", ylabel="Fraction of positives")
        handles = [Line2D([], [], color=_get_color(comparison, method), linewidth=2) for method in methods]
        plot.figure.legend(handles, [name[:24] for name in methods], loc="lower center", ncols=6, fontsize=8.5)
    return plot.files


def _draw_curves(
    roc_axes: Axes,
    calibration_axes: Axes,
    comparison: Comparison,
    evaluation: Evaluation,
    column: str,
    methods: Sequence[str],
) -> None:
    for axes in (roc_axes, calibration_axes):
        axes.plot([0, 1], [0, 1], color=GRAY, linestyle=":", linewidth=1)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect="equal")
    y_true = evaluation.binary_labels[column]
    for rank, method in enumerate(methods):
        scores = evaluation.predictions[method].probabilities[column]
        style: dict[str, Any] = {
            "color": _get_color(comparison, method),
            "linewidth": 1 if rank else 2,
            "zorder": 2 if rank else 3,
            "alpha": 1 if rank < MAX_CALIBRATION_CURVES else 0.55,
        }
        roc_axes.add_line(Line2D(*compute_roc_curve(scores, y_true, evaluation.folds), **style))
        if rank < MAX_CALIBRATION_CURVES:
            line = Line2D(*compute_calibration_curve(scores, y_true), marker="o", markersize=3.5, **style)
            calibration_axes.add_line(line)


def plot_decision_curves(comparison: Comparison, curves: pd.DataFrame, methods: Sequence[str]) -> dict[str, bytes]:
    """Plot rows of `compute_decision_curves`, with one panel per set and an interval for the first of `methods`."""
    styles: dict[str, dict[str, Any]] = {
        method: {"color": _get_color(comparison, method), "linewidth": 1 if rank else 2, "zorder": 2 if rank else 3}
        for rank, method in enumerate(methods)
    }
    styles[TREAT_ALL] = {"color": "#6b7580", "linestyle": "--", "linewidth": 1.2}
    styles[TREAT_NONE] = {"color": "#6b7580", "linestyle": ":", "linewidth": 1.2}
    with _create_plot(1, curves.set.nunique(), 2.15, comparison.synthetic, 0.29, 0.75, column_gap=0.18) as plot:
        for axes, (set_name, set_curves) in zip(plot.axes, curves.groupby("set", sort=False), strict=True):
            for method, style in styles.items():
                curve = set_curves[set_curves.method == method]
                axes.plot(curve.threshold, curve.net_benefit, **style)
                if method == methods[0]:
                    bounds = curve.net_benefit_low, curve.net_benefit_high
                    axes.fill_between(curve.threshold, *bounds, color=style["color"], alpha=0.1, linewidth=0)
            # Net benefit has no lower bound, and only its positive part is of interest.
            max_benefit = max(set_curves.net_benefit_high.max(), set_curves.net_benefit.max(), 0.01)
            axes.set(xlim=(0, 1), ylim=(-0.2 * max_benefit, 1.05 * max_benefit))
            title = f"{curves.target.iloc[0][:24]}, {get_set_title(str(set_name)).lower()}"
            axes.set(title=title, xlabel="Threshold probability", ylabel="Net benefit")
        handles = [Line2D([], [], **style) for style in styles.values()]
        plot.figure.legend(handles, [name[:24] for name in styles], loc="lower center", ncols=6, fontsize=8.5)
    return plot.files


def plot_importances(importances: pd.DataFrame, synthetic: bool) -> dict[str, bytes]:
    """Plot a bar for each row's ``auc_drop`` and ``auc_drop_std``, with one panel per target."""
    panels = list(importances.groupby("target", sort=False))
    bar_count = max(len(rows) for _, rows in panels)
    panel_height_in = 0.15 + 0.17 * bar_count
    row_count = math.ceil(len(panels) / 2)
    with _create_plot(row_count, 2, panel_height_in, synthetic, left_margin_in=2.5, column_gap=0.9) as plot:
        for axes in plot.axes[len(panels) :]:
            axes.remove()
        for axes, (target, rows) in zip(plot.axes, panels, strict=False):
            error_style = {"elinewidth": 1, "ecolor": BEST_METHOD_COLOR}
            axes.barh(range(len(rows)), rows.auc_drop, xerr=rows.auc_drop_std, color=COLORS[4], error_kw=error_style)
            axes.axvline(0, color=GRAY, linewidth=1)
            axes.set_yticks(range(len(rows)), [name[:36] for name in rows.feature])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            title = f"{str(target)[:24]} (AUC {rows.auc.iloc[0]:.2f})"
            axes.set(title=title, xlabel="Drop in AUC", ylim=(bar_count - 0.4, -0.6))
    return plot.files


def plot_training_curves(curves: Sequence[Curve], synthetic: bool) -> dict[str, bytes]:
    """Plot the training and validation losses, with one panel per network."""
    curves_by_network = defaultdict(list)
    for curve in curves:
        curves_by_network[curve.network].append(curve)
    row_count = math.ceil(len(curves_by_network) / 4)
    with _create_plot(row_count, 4, 1.45, synthetic, extra_bottom_margin_in=0.3, left_margin_in=0.75) as plot:
        for axes in plot.axes[len(curves_by_network) :]:
            axes.remove()
        for axes, (network, network_curves) in zip(plot.axes, curves_by_network.items(), strict=False):
            for curve in network_curves:
                epochs = [epoch["epoch"] for epoch in curve.epochs]
                marker = "o" if len(epochs) < 4 else ""
                train_color = GRAY if curve.fit.startswith("without") else COLORS[0]
                zorder = 2 + (train_color != GRAY)
                for loss_name, color in (("loss", train_color), ("validation_loss", COLORS[1])):
                    losses = [epoch.get(loss_name, np.nan) for epoch in curve.epochs]
                    axes.plot(epochs, losses, marker=marker, ms=3, color=color, lw=1.2, zorder=zorder)
            axes.set(title=network[:38], xlabel="Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
            axes.yaxis.set_major_locator(MaxNLocator(3))
        for axes in plot.axes[::4]:
            axes.set_ylabel("Loss")
        handles = [Line2D([], [], color=color) for color in (COLORS[0], GRAY, COLORS[1])]
        labels = ["training loss", "training loss of a cross-validation fit", "validation loss"]
        plot.figure.legend(handles, labels, loc="lower center", ncols=3)
    return plot.files


def plot_reconstructions(examples: Reconstructions, synthetic: bool) -> dict[str, bytes]:
    """Plot the original slices above their reconstructions."""
    rows = [np.hstack(list(np.concatenate(list(images)))) for images in (examples.original, examples.reconstructed)]
    image_size = len(rows[0])
    with _create_plot(1, 1, 3.1, synthetic, extra_bottom_margin_in=-0.2, left_margin_in=1.2) as plot:
        axes = plot.axes[0]
        axes.imshow(np.vstack(rows), cmap="gray", vmin=0, vmax=rows[0].max(), interpolation="none")
        tick_labels = ["right lung, mirrored", "left lung"] * len(examples.original)
        axes.set_xticks((np.arange(len(tick_labels)) + 0.5) * image_size, tick_labels)
        axes.set_yticks([0.5 * image_size, 1.5 * image_size], ["original", "reconstructed"])
        axes.tick_params(length=0)
    return plot.files


def _get_color(comparison: Comparison, method: str) -> str:
    rank = comparison.methods.index(method)
    return COLORS[(rank - 1) % len(COLORS)] if rank else BEST_METHOD_COLOR
