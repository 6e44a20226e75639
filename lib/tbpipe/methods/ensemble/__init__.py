"""The ensemble: for each probability column, a calibrated, weighted sum of a few methods' log-odds."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from tbpipe.inputs import Input
from tbpipe.methods.base import Method, MethodSet
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData, MethodOutput
from tbpipe.settings import describe_unknown
from tbpipe.study.targets import Labels

ENSEMBLE_FILE = "ensemble.json"


class EnsembleMethod(Method):
    has_user_code: ClassVar[bool] = False
    is_ensemble: ClassVar[bool] = True
    selects_inputs: ClassVar[bool] = True

    members: tuple[str, ...] = ()
    """By default, all but ensembles and controls. One of config.yaml omits the methods of further config files."""
    combine: Literal["select", "mean"] = "select"
    most: PositiveInt = 4
    """The maximum number of members per target."""
    draws_on_findings: bool = True
    """Whether an ordinal target, such as a severity grade, also uses the predictions for the binary ones."""

    def resolve_references(self, name: str, study: MethodSet) -> Self:
        others = [other for other, method in study.methods.items() if not method.is_ensemble]
        for member in self.members:
            if member not in others:
                raise ValueError(f"members: {describe_unknown('method', member, others)}")
        predictors = [other for other in others if not study.methods[other].is_control]
        defaults = [other for other in predictors if name in study.extra_names or other not in study.extra_names]
        members = tuple(dict.fromkeys(self.members or defaults or predictors))
        targets = tuple(t for t in self.targets if any(t in study.methods[member].targets for member in members))
        if not targets:
            raise ValueError("no other method predicts its targets. Add one, or remove the ensemble.")
        return self.model_copy(update={"members": members, "targets": targets})

    def get_inputs(self) -> Mapping[str, Input]:
        return {member: MethodOutput(method=member) for member in self.members}

    def fit(self, X: InputData, y: Labels, context: Context) -> None:
        from tbpipe.methods.ensemble.stacking import Stack

        if self.combine == "mean":
            self.stack_ = Stack.average_members(X, y.targets)
        else:
            folds = context.folds if len(context.folds) else np.zeros(len(y), np.int64)
            self.stack_ = Stack.fit(X, y, folds, self.most, self.draws_on_findings)

    def predict_proba(self, X: InputData) -> NDArray[np.float32]:
        return self.stack_.predict_proba(X)

    def save(self, directory: Path) -> None:
        (directory / ENSEMBLE_FILE).write_text(self.stack_.model_dump_json(), encoding="utf-8")

    def load(self, directory: Path, context: Context) -> None:
        from tbpipe.methods.ensemble.stacking import Stack

        self.stack_ = Stack.model_validate_json((directory / ENSEMBLE_FILE).read_bytes())
        if not set(self.list_required_inputs()) <= set(self.members):
            raise ValueError("its members are not those of the manifest")

    def list_required_inputs(self, column: str | None = None) -> list[str]:
        if column:
            model = self.stack_.blends[column]
            return list(model.members) if model.constant is None else []
        return list(dict.fromkeys(member for model in self.stack_.blends.values() for member in model.members))

    def describe_selection(self) -> dict[str, str]:
        return {column: model.describe() for column, model in self.stack_.blends.items()}
