"""Stratified, grouped assignment of patients to folds and to the test set."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.study.sample import Sample, collect_labels
from tbpipe.study.targets import Targets

MIN_FOLD_COUNT = 3
"""A fit holds out up to two folds and needs one to train on."""
SWAP_ROUNDS = 2


def assign_folds(
    samples: Sequence[Sample], targets: Targets, fold_count: int, seed: int, by_site: bool = False
) -> dict[str, int]:
    """Return the fold of each sample, keyed by scan id. Scans are grouped by patient, or by site if `by_site`.

    There are fewer than `fold_count` folds only if there are fewer groups.
    """
    groups = _get_site_groups(samples) if by_site else [sample.patient for sample in samples]
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    if len(unique_groups) < MIN_FOLD_COUNT:
        group_description = "sites that share no patient" if by_site else "patients"
        raise InputError(
            f"Folds need at least {MIN_FOLD_COUNT} {group_description}, "
            f"but the training scans have {len(unique_groups)}."
        )
    fold_count = min(fold_count, len(unique_groups))
    counts = _sum_by_group(_encode_strata(samples, targets), group_indices)
    folds = _assign_partitions(counts, np.full(fold_count, 1 / fold_count), np.random.default_rng(seed))
    return {sample.scan: int(folds[group]) for sample, group in zip(samples, group_indices, strict=True)}


def select_test_patients(samples: Sequence[Sample], targets: Targets, fraction: float, seed: int) -> set[str]:
    """Return patients who have about `fraction` of the scans, overall and within each class and site."""
    patients, patient_indices = np.unique([sample.patient for sample in samples], return_inverse=True)
    counts = _sum_by_group(_encode_strata(samples, targets), patient_indices)
    partitions = _assign_partitions(counts, np.array([1 - fraction, fraction]), np.random.default_rng(seed))
    return {str(patient) for patient in patients[partitions == 1]}


def _get_site_groups(samples: Sequence[Sample]) -> list[str]:
    """Return the group of each sample: its site, with sites that share a patient merged."""
    if scans_without_site := [sample.scan for sample in samples if sample.site is None]:
        raise InputError(
            f"{len(scans_without_site)} training scans, such as '{scans_without_site[0]}', have no site. "
            "Fill in the sample sheet's `site` column to hold out whole sites."
        )
    group_by_site = {str(sample.site): str(sample.site) for sample in samples}
    first_site_by_patient: dict[str, str] = {}
    for sample in samples:
        kept_group, merged_group = sorted(
            (
                group_by_site[first_site_by_patient.setdefault(sample.patient, str(sample.site))],
                group_by_site[str(sample.site)],
            )
        )
        if kept_group != merged_group:
            group_by_site = {site: kept_group if name == merged_group else name for site, name in group_by_site.items()}
    return [group_by_site[str(sample.site)] for sample in samples]


def _encode_strata(samples: Sequence[Sample], targets: Targets) -> NDArray[np.float64]:
    """Return an indicator matrix of shape `(scan_count, stratum_count)`.

    The strata are all scans, each site, each class, and each side of an ordinal target's threshold.
    """
    labels = collect_labels(samples, targets)
    sites = np.array([sample.site or "" for sample in samples])
    columns = [np.ones(len(samples), bool), *(sites == site for site in np.unique(sites))]
    for target, classes in zip(targets.values(), labels.classes.T, strict=True):
        columns += [classes == index for index in range(len(target.classes))]
        if target.kind == "ordinal":
            columns += [np.isin(classes, np.flatnonzero(target.membership[:, 0] == side)) for side in (0, 1)]
    return np.array([column for column in columns if column.any()], dtype=np.float64).T


def _sum_by_group(strata: NDArray[np.float64], group_indices: NDArray[np.intp]) -> NDArray[np.float64]:
    counts = np.zeros((group_indices.max() + 1, strata.shape[1]))
    np.add.at(counts, group_indices, strata)
    return counts


def _assign_partitions(
    counts: NDArray[np.float64], fractions: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.intp]:
    """Assign each group (row of `counts`) to a partition, so that partition i has `fractions[i]` of every stratum.

    This minimizes the chi-square statistic of partitions against strata, in which rare strata have the most weight.
    """
    totals = counts.sum(0)
    scaled_counts = counts / np.sqrt(totals)
    rarest_totals = np.where(counts > 0, totals, np.inf).min(1)
    order = np.lexsort((rng.random(len(counts)), -counts[:, 0], rarest_totals))
    partitions = np.zeros(len(counts), dtype=np.intp)
    loads = np.zeros((len(fractions), counts.shape[1]))
    for group in order:
        costs = (loads + scaled_counts[group] / 2) @ scaled_counts[group] / fractions
        partitions[group] = np.argmin(costs)
        loads[partitions[group]] += scaled_counts[group]
    # The greedy pass assigned early groups without regard to later ones; pairwise swaps correct that.
    for group in np.tile(order, SWAP_ROUNDS):
        partition = partitions[group]
        swap_deltas = scaled_counts - scaled_counts[group]
        relative_loads = loads / fractions[:, None]
        cost_changes = 2 * (swap_deltas * (relative_loads[partition] - relative_loads[partitions])).sum(1)
        cost_changes += (swap_deltas**2).sum(1) * (1 / fractions[partition] + 1 / fractions[partitions])
        best_group = np.argmin(cost_changes)
        if cost_changes[best_group] < -1e-9:
            loads[partition] += swap_deltas[best_group]
            loads[partitions[best_group]] -= swap_deltas[best_group]
            partitions[group], partitions[best_group] = partitions[best_group], partition
    return partitions
