"""A study as the rules see it: its methods, its shards, and the dependencies that its methods declare."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tbpipe.errors import InputError
from tbpipe.features.measurements import Measurements
from tbpipe.features.tables import FeatureTable
from tbpipe.inputs import Artifact, Dependency, ScanInput
from tbpipe.methods.base import LearnedInput, Method
from tbpipe.model_selection.nested import HeldOut, list_cv_fits, number_folds
from tbpipe.stages.records import RESULTS_DIRECTORY
from tbpipe.study.config import CONFIG, Config
from tbpipe.study.folds import MIN_FOLD_COUNT
from tbpipe.study.imageclef import select_submission_files
from tbpipe.study.sample import Sample, compute_stable_hash
from tbpipe.study.targets import Target, get_probability_columns
from tbpipe.views.references import DEFAULT_REFERENCE_COUNT, ReferenceSlices

log = logging.getLogger(__name__)

SCANS_PER_SHARD = 32
PHANTOM_DIRECTORY = RESULTS_DIRECTORY / "phantoms"
REFERENCE_SHARD = "references"
"""The scans of the listed reference slices, which are in neither set."""
REFERENCE_REASON = "the patient has a reference slice of the `similar` filter"


class Study:
    """Paths are relative to the study's directory, which is the working directory as it is for Snakemake.

    `base_names` are the methods of ``config/config.yaml`` alone. Under a further config file, `methods` differs.
    """

    def __init__(
        self, config: Config, methods: Mapping[str, Method], samples: Sequence[Sample], base_names: Collection[str]
    ) -> None:
        self.config = config
        self.methods = dict(methods)
        self.base_names = base_names
        self.work_directory = config.scratch or RESULTS_DIRECTORY / "work"
        self.dependencies: dict[str, Any] = {
            d.key: d for method in methods.values() for d in _walk_dependencies(method)
        }
        """Every input and artifact by its key, with the variants of an autoencoder that its earlier stages train."""
        for autoencoder in self.list_dependencies("autoencoder_final"):
            variants = [autoencoder.get_side_settings(), *autoencoder.list_joint_settings()]
            self.dependencies |= {variant.key: variant for variant in variants}

        reference_ids = [s.scan for artifact in self.list_dependencies("references") for s in artifact.slices]
        self.samples = {sample.scan: sample for sample in _exclude_reference_patients(samples, reference_ids)}
        """By scan id."""
        # Sorted, so that reordering the sheet changes nothing.
        ordered = [self.samples[scan] for scan in sorted(self.samples)]
        self.training = [sample for sample in ordered if sample.set == "train"]
        self.test = [sample for sample in ordered if sample.set == "test"]
        self.included = self.training + self.test
        self.folds = {sample.scan: sample.fold or 0 for sample in self.training}
        if len(set(self.folds.values())) < MIN_FOLD_COUNT:
            raise InputError(
                f"{config.samples}: without the reference patients, too few folds remain. Run `tbpipe folds`."
            )
        training_shards = assign_shards(self.training)
        test_shards = assign_shards(self.test)
        self.training_shards = list(training_shards)
        self.test_shards = list(test_shards)
        self.shards = self.training_shards + self.test_shards
        self._groups = {"train": self.training, "test": self.test} | training_shards | test_shards
        self._groups[REFERENCE_SHARD] = [self.samples[scan] for scan in dict.fromkeys(reference_ids)]

    @property
    def is_synthetic(self) -> bool:
        return self.config.synthetic or any(get_phantom_number(sample) is not None for sample in self.included)

    @property
    def network_names(self) -> list[str]:
        """The methods that may ask for a GPU, and whose fits are separate jobs."""
        return [name for name, method in self.methods.items() if method.uses_gpu and not _has_nested_inputs(method)]

    @property
    def measurement_keys(self) -> list[str]:
        """The key of the lung measurements, if any method reads them."""
        return [key for key in [Measurements().key] if key in self.dependencies]

    def get_samples(self, shard: str) -> list[Sample]:
        """Return the scans of a shard, or of the whole set "train" or "test"."""
        return self._groups[shard]

    def get_targets(self, names: Sequence[str]) -> dict[str, Target]:
        return {name: self.config.targets[name] for name in names}

    def get_columns(self, method: str) -> list[str]:
        return get_probability_columns(self.get_targets(self.methods[method].targets))

    def list_dependencies(self, stage: str) -> list[Any]:
        """Return the distinct inputs or artifacts of all methods that the rule `stage` computes."""
        return list(dict.fromkeys(d for m in self.methods.values() for d in _walk_dependencies(m) if d.stage == stage))

    def list_model_artifacts(self) -> dict[Artifact, str]:
        """Return the artifacts that the model stores, each with the name of the first method that uses it."""
        names: dict[Artifact, str] = {}
        for name, method in self.methods.items():
            for artifact in method.list_artifacts():
                names.setdefault(artifact, name)
        return names

    def list_reference_samples(self, references: ReferenceSlices) -> list[Sample]:
        """Return the scans of the listed slices, or without any the training scans whose ids have the lowest hashes."""
        listed = [self.samples[reference.scan] for reference in references.slices]
        return listed or sorted(self.training, key=lambda s: compute_stable_hash(s.scan))[:DEFAULT_REFERENCE_COUNT]

    def list_table_files(self, table: Dependency) -> list[str]:
        """Return the file of a feature table, or none for the metadata."""
        return [str(self.config.feature_tables[table.name])] if isinstance(table, FeatureTable) else []

    def find_shards(self, samples: Iterable[Sample]) -> list[str]:
        scans = {sample.scan for sample in samples}
        shards = [*self.shards, REFERENCE_SHARD]
        return [shard for shard in shards if any(sample.scan in scans for sample in self._groups[shard])]

    def split_network_fits(self) -> list[list[HeldOut]]:
        """Return the fits of each job. On a GPU each fit is a job. On a CPU, each job pays for importing torch."""
        fits = self._list_fits()
        return _split_evenly(fits, len(fits) if self.config.uses_gpu else math.ceil(len(fits) / 8))

    def split_sweep_fits(self) -> list[list[HeldOut]]:
        fits = self._list_fits()
        return _split_evenly(fits, math.ceil(len(fits) / (8 if len(self.training) < 1000 else 2)))

    def list_results(self) -> list[str]:
        """Return the files that users read. All other outputs are intermediate."""
        submitted = [name for name in self.methods if self.test and select_submission_files(self.get_columns(name))]
        names = [
            "folds.csv",
            *["measurements.csv"] * len(self.measurement_keys),
            *(f"predictions/{name}.csv" for name in self.methods),
            *(f"submission/{name}" for name in submitted),
            *("leaderboard.csv", "report.html", "report", "model"),
        ]
        return [str(RESULTS_DIRECTORY / name) for name in names]

    def list_missing_files(self) -> list[str]:
        """Return the user's files that do not exist. As targets, they are made by the user's rules or reported.

        Snakemake would otherwise keep the results of a deleted scan, and ignore every change to the jobs that read it.
        """
        paths = list_user_files([*self.included, *self._groups[REFERENCE_SHARD]], "image", "mask")
        paths += [path for table in self.list_dependencies("feature_tables") for path in self.list_table_files(table)]
        paths += [str(b.settings.weights) for b in self.list_dependencies("fetch_backbone") if b.settings.weights]
        return [path for path in dict.fromkeys(paths) if not Path(path).exists()]

    def _list_fits(self) -> list[HeldOut]:
        return list_cv_fits(number_folds(list(self.folds.values())))


def assign_shards(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Group one set's scans by a hash of their ids. The shard count is a power of two, so it seldom changes."""
    shard_count = 2 ** round(math.log2(max(len(samples) / SCANS_PER_SHARD, 1)))
    shards = defaultdict(list)
    for sample in samples:
        shards[compute_stable_hash(sample.scan) % shard_count].append(sample)
    return {f"{members[0].set}-{index}": members for index, members in sorted(shards.items())}


def get_phantom_number(sample: Sample) -> int | None:
    """Return the number of the synthetic chest that the rule `phantom` generates for `sample`, if it does."""
    match = re.fullmatch(r"(\d+)\.nii\.gz", sample.image.name)
    return int(match[1]) if match and sample.image.parent == PHANTOM_DIRECTORY else None


def list_user_files(samples: Iterable[Sample], *fields: str) -> list[str]:
    """Return the samples' "image" or "mask" paths, without those that the rule `phantom` generates."""
    paths = (getattr(sample, field) for sample in samples for field in fields)
    return list(dict.fromkeys(str(path) for path in paths if path and path.parent != PHANTOM_DIRECTORY))


def _walk_dependencies(method: Method) -> Iterator[Dependency]:
    for value in method.get_inputs().values():
        if isinstance(value, ScanInput):
            yield from (*value.list_chain(), *value.list_artifacts())
        elif isinstance(value, LearnedInput):
            yield value
    if weights := method.get_initial_weights():
        yield weights


def _has_nested_inputs(method: Method) -> bool:
    return len(method.list_scan_inputs()) < len(method.get_inputs())


def _split_evenly[T](items: list[T], part_count: int) -> list[list[T]]:
    return [items[index::part_count] for index in range(part_count)]


def _exclude_reference_patients(samples: Sequence[Sample], reference_ids: Sequence[str]) -> list[Sample]:
    """A radiologist selected those slices knowing the diagnosis, so no method may be trained or scored on them."""
    patient_by_scan = {sample.scan: sample.patient for sample in samples}
    for scan in set(reference_ids) - patient_by_scan.keys():
        raise InputError(f"{CONFIG}: slices.references: the sample sheet has no scan '{scan}'.")
    patients = {patient_by_scan[scan] for scan in reference_ids}
    if patients:
        log.warning("%d patients are excluded, because they have reference slices.", len(patients))
    return [
        replace(sample, set="exclude", fold=None, cells={**sample.cells, "reason": REFERENCE_REASON})
        if sample.patient in patients and sample.set != "exclude"
        else sample
        for sample in samples
    ]
