"""`ScanClassifier`: any method as an estimator on scans."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tbpipe.errors import InputError
from tbpipe.estimators.dataset import ScanDataset
from tbpipe.estimators.training import Training
from tbpipe.methods.base import Method, MethodSet
from tbpipe.methods.prediction import CasePredictor
from tbpipe.methods.resolution import create_method, link_methods, select_targets
from tbpipe.model_selection.nested import Folds, get_out_of_fold, number_folds
from tbpipe.study.config import Config, PresetName
from tbpipe.study.folds import MIN_FOLD_COUNT, assign_folds
from tbpipe.study.sample import Sample
from tbpipe.study.targets import UNKNOWN, Labels, Target, get_probability_columns

MethodSpec = str | Mapping[str, Any] | Method
Scans = ScanDataset | Iterable[str | Path]


class ScanClassifier:
    """Train, cross-validate and apply a method in this process, as the workflow does.

    Parameters
    ----------
    method : str, dict or Method
        The name of a default method such as ``"projections"``, an entry as under ``methods`` in a config, or an object.
    preset : {"quick", "cpu", "full"}
        The sizes and budgets for a name or an entry.
    first_stages : dict, optional
        The methods that `method` learns from, by name, each given like `method`. Default methods need no entry.
    seed : int
    gpu : bool
        Whether networks use a GPU.
    name : str, optional
        It enters the seeds. With the name that the method has in a study, the results are that study's.

    Attributes
    ----------
    method_ : Method
        The fitted method, after `fit`.
    """

    def __init__(
        self,
        method: MethodSpec,
        preset: PresetName = "cpu",
        first_stages: Mapping[str, MethodSpec] | None = None,
        seed: int = 0,
        gpu: bool = False,
        name: str | None = None,
    ) -> None:
        self.method = method
        self.preset = preset
        self.first_stages = first_stages
        self.seed = seed
        self.gpu = gpu
        self.name = name

    def cross_validate(self, scans: Scans, labels: Labels | Any, folds: int | ArrayLike = 5) -> pd.DataFrame:
        """Predict each scan by fits that saw no label of its fold.

        Parameters
        ----------
        scans : ScanDataset or sequence of paths
        labels : DataFrame or Labels
            One row per scan and one column per binary target, with 1, 0, or NaN for an unknown label. A dict or a
            Series works too. Ordinal and multi-class targets need `Labels`.
        folds : int or array-like of shape (scan,)
            The number of stratified folds to divide the patients into, at least 3, or each scan's fold.

        Returns
        -------
        DataFrame
            The out-of-fold probabilities, with one row per scan and one column per target.
        """
        training = self.prepare_training(scans, labels, folds)
        probabilities = get_out_of_fold(training.cross_validate(training.name), training.folds)
        return pd.DataFrame(probabilities, columns=training.get_labels(training.name).columns)

    def fit(self, scans: Scans, labels: Labels | Any, folds: int | ArrayLike = 5) -> Self:
        """Fit on all scans. The parameters are those of `cross_validate`. Only selection and stacking use `folds`."""
        training = self.prepare_training(scans, labels, folds)
        self._fitted = {name: training.fit_final(name) for name in training.methods}
        self._name = training.name
        self._artifact_directory = training.artifact_directory
        self.method_ = self._fitted[training.name].method
        return self

    def predict_proba(self, scans: Scans) -> pd.DataFrame:
        """Return the probabilities of new scans, with one row per scan and one column per target."""
        if not hasattr(self, "method_"):
            raise InputError("This ScanClassifier is not fitted. Call `fit` first.")
        rows = []
        for case in _convert_to_dataset(scans).cases:
            rows.append(CasePredictor(case, self._fitted.__getitem__).predict_proba(self._name))
            case.release_lungs()
        return pd.DataFrame(rows, columns=get_probability_columns(self._fitted[self._name].targets))

    def prepare_training(self, scans: Scans, labels: Labels | Any, folds: int | ArrayLike) -> Training:
        """Validate the arguments of `cross_validate`, and resolve the methods."""
        dataset = _convert_to_dataset(scans)
        y = labels if isinstance(labels, Labels) else _convert_to_labels(labels)
        if len(y) != len(dataset):
            raise InputError(f"`labels` has {len(y)} rows, but there are {len(dataset)} scans.")
        device = "cpu"
        if self.gpu:
            from tbpipe.networks.devices import select_device

            device = str(select_device(gpu=True))
        config = Config.parse({"preset": self.preset, "seed": self.seed, "targets": y.targets}, "ScanClassifier")
        name = self.name or (self.method if isinstance(self.method, str) else "method")
        methods = _resolve_methods(name, {**(self.first_stages or {}), name: self.method}, config)
        return Training(name, methods, dataset, y, _resolve_folds(folds, dataset, y, self.seed), self.seed, device)


def _convert_to_dataset(scans: Scans) -> ScanDataset:
    return scans if isinstance(scans, ScanDataset) else ScanDataset(scans)


def _convert_to_labels(labels: Any) -> Labels:
    table = pd.DataFrame(labels).rename(columns=lambda name: name if isinstance(name, str) else f"target_{name}")
    for name, column in table.items():
        if len(invalid := column[column.notna() & ~column.isin([0, 1])]):
            raise InputError(
                f"`labels` column '{name}' has the value {invalid.iloc[0]!r}. Give 1, 0 or NaN, or pass tbpipe.Labels."
            )
    classes = table.astype(float).fillna(UNKNOWN).to_numpy(np.int64)
    return Labels({name: Target(column=name) for name in table}, classes)


def _resolve_methods(last_name: str, specs: Mapping[str, MethodSpec], config: Config) -> dict[str, Method]:
    methods: dict[str, Method] = {}
    pending = [last_name]
    for name in pending:
        spec = specs.get(name, name)
        if isinstance(spec, Method):
            methods[name] = select_targets(name, spec.clone(), config.targets)
        else:
            methods[name] = (
                create_method(spec, {}, config) if isinstance(spec, str) else create_method(name, spec, config)
            )
        # An ensemble without `members` takes all first stages.
        first_stages = methods[name].list_first_stages() or (specs if methods[name].is_ensemble else ())
        pending += [other for other in first_stages if other not in pending]
    return link_methods(MethodSet(methods))


def _resolve_folds(folds: int | ArrayLike, dataset: ScanDataset, y: Labels, seed: int) -> Folds:
    if isinstance(folds, int):
        labels = [dict(zip(y.targets, row, strict=True)) for row in y.classes.tolist()]
        samples = [
            Sample(str(i), dataset.paths[i], None, None, dataset.patients[i], None, "train", None, labels[i], {}, {})
            for i in range(len(dataset))
        ]
        fold_by_scan = assign_folds(samples, y.targets, folds, seed)
        folds = [fold_by_scan[sample.scan] for sample in samples]
    numbered = number_folds(np.asarray(folds))
    if len(numbered) != len(dataset) or numbered.max() + 1 < MIN_FOLD_COUNT:
        raise InputError(f"`folds` must give each of the {len(dataset)} scans one of at least {MIN_FOLD_COUNT} folds.")
    if len(set(zip(dataset.patients, numbered, strict=True))) > len(set(dataset.patients)):
        raise InputError("`folds` puts one patient's scans in different folds. Give them the same one.")
    return numbered
