"""The combination of an ensemble's members, for each probability column."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from tbpipe.model_selection.calibration import Logistic
from tbpipe.model_selection.nested import Folds, compute_smoothed_prevalence, has_both_classes
from tbpipe.model_selection.selection import ONE_CLASS_DESCRIPTION
from tbpipe.settings import Settings
from tbpipe.study.targets import Labels, Target, Targets, get_probability_columns, normalize_probabilities

Probabilities = Mapping[str, NDArray[np.floating]]
"""One probability per scan, by method or by column."""

MEMBER_PENALTY = 1.0


class StackingModel(Settings):
    """The model of one probability column."""

    members: tuple[str, ...]
    findings: tuple[str, ...] = ()
    """Other columns, whose predicted probabilities follow the members' log-odds as inputs."""
    logistic: Logistic | None = None
    """None for the plain mean of the members."""
    constant: float | None = None
    """The smoothed prevalence, if training had only one class."""

    def build_inputs(self, members: Probabilities, findings: Probabilities) -> NDArray[np.float64]:
        log_odds = [logit(members[name].astype(float).clip(1e-3, 1 - 1e-3)) for name in self.members]
        return np.column_stack(log_odds + [findings[name] for name in self.findings])

    def predict_proba(self, members: Probabilities, findings: Probabilities) -> NDArray[np.floating]:
        if self.logistic:
            return self.logistic.predict_proba(self.build_inputs(members, findings))
        mean = np.mean([members[name] for name in self.members], axis=0)
        return mean if self.constant is None else np.full_like(mean, self.constant)

    def describe(self) -> str:
        if self.constant is not None:
            return ONE_CLASS_DESCRIPTION
        if not self.logistic:
            return f"the mean of {', '.join(self.members)}"
        names = [*self.members, *(f"predicted {finding}" for finding in self.findings)]
        return ", ".join(f"{name} (weight {w:.2f})" for name, w in zip(names, self.logistic.slopes, strict=True))


class Stack(Settings):
    """The models of all columns. Its methods take `tables`: each member's probability columns, by member."""

    targets: dict[str, Target]
    blends: dict[str, StackingModel]
    """By probability column. One that uses findings comes after them."""

    @classmethod
    def average_members(cls, tables: Mapping[str, pd.DataFrame], targets: Targets) -> Self:
        columns = get_probability_columns(targets)
        models = {column: StackingModel(members=tuple(_select_column(tables, column))) for column in columns}
        return cls(targets=dict(targets), blends=models)

    @classmethod
    def fit(
        cls, tables: Mapping[str, pd.DataFrame], y: Labels, folds: Folds, max_members: int, uses_findings: bool
    ) -> Self:
        y_by_column = dict(zip(y.columns, y.binary.T, strict=True))
        ordinal = [name for name, target in y.targets.items() if target.kind == "ordinal" and uses_findings]
        binary = [name for name, target in y.targets.items() if target.kind == "binary"]
        models: dict[str, StackingModel] = {}
        for column in sorted(y_by_column, key=ordinal.__contains__):
            findings = {c: models[c].predict_proba(_select_column(tables, c), {}) for c in binary if column in ordinal}
            members = _select_column(tables, column)
            models[column] = fit_stacking_model(members, findings, y_by_column[column], folds, max_members)
        return cls(targets=dict(y.targets), blends=models)

    def predict_proba(self, tables: Mapping[str, pd.DataFrame]) -> NDArray[np.float32]:
        """Return the (scan, column) probabilities."""
        columns: dict[str, NDArray[np.floating]] = {}
        for column, model in self.blends.items():
            columns[column] = model.predict_proba(_select_column(tables, column), columns)
        probabilities = np.column_stack([columns[column] for column in get_probability_columns(self.targets)])
        return normalize_probabilities(probabilities, self.targets)


def _select_column(tables: Mapping[str, pd.DataFrame], column: str) -> Probabilities:
    return {member: table[column].to_numpy() for member, table in tables.items() if column in table}


def fit_stacking_model(
    members: Probabilities, findings: Probabilities, y_true: NDArray[np.floating], folds: Folds, max_members: int
) -> StackingModel:
    """Weight the members' log-odds, and calibrate their sum together with the `findings`."""
    # It imports scipy.optimize, which is slow, and which prediction does not need.
    from tbpipe.methods.ensemble.weighting import COVARIATE_PRECISION, fit_member_weights

    names = tuple(members)
    if not has_both_classes(y_true):
        return StackingModel(members=names[:1], constant=float(compute_smoothed_prevalence(y_true)))
    is_labeled = ~np.isnan(y_true)
    X = StackingModel(members=names, findings=tuple(findings)).build_inputs(members, findings)[is_labeled]
    log_odds, finding_inputs = np.hsplit(X, [len(names)])
    weights = fit_member_weights(log_odds, finding_inputs, y_true[is_labeled], folds[is_labeled], max_members)
    calibration = Logistic.fit(
        np.column_stack([log_odds @ weights, finding_inputs]),
        y_true[is_labeled],
        [MEMBER_PENALTY] + [COVARIATE_PRECISION] * len(findings),
        unconstrained_count=len(findings),
    )
    selected = np.argsort(-weights * log_odds.std(0), kind="stable")
    selected = selected[weights[selected] > 0]
    slope, *finding_slopes = calibration.slopes
    return StackingModel(
        members=tuple(names[index] for index in selected),
        findings=tuple(findings),
        logistic=calibration.model_copy(update={"slopes": (*(slope * weights[selected]).tolist(), *finding_slopes)}),
    )
