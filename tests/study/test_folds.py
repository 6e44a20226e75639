from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tbpipe.errors import InputError
from tbpipe.study.folds import assign_folds, select_test_patients
from tbpipe.study.sample import Sample
from tbpipe.study.targets import Target

TARGETS = {"common": Target(column="a"), "rare": Target(column="b")}


def make_samples(seed, sites="AAABBC"):
    rng = np.random.default_rng(seed)
    samples = []
    for patient in range(100):
        labels = {"common": int(rng.random() < 0.4), "rare": int(patient < 5)}
        site = str(rng.choice(list(sites)))
        for visit in range(1 if patient < 5 else rng.integers(1, 4)):
            samples.append(
                Sample(f"{patient}/{visit}", Path(), None, None, str(patient), site, "train", None, labels, {}, {})
            )
    return samples


@pytest.mark.parametrize("seed", range(4))
def test_folds_are_grouped_by_patient_and_stratified(seed):
    samples = make_samples(seed)
    folds = assign_folds(samples, TARGETS, 5, seed)
    assert len({(sample.patient, folds[sample.scan]) for sample in samples}) == 100

    def compute_count_range(predicate):
        return np.ptp(np.bincount([folds[sample.scan] for sample in samples if predicate(sample)], minlength=5))

    assert compute_count_range(lambda sample: sample.labels["rare"]) == 0
    assert compute_count_range(lambda sample: sample.labels["common"]) <= 2
    assert compute_count_range(lambda sample: sample.site == "C") <= 2
    assert compute_count_range(lambda sample: True) <= 3


def test_folds_depend_on_seed_but_not_on_sample_order():
    samples = make_samples(0)
    assert assign_folds(samples, TARGETS, 5, 1) == assign_folds(samples[::-1], TARGETS, 5, 1)
    assert assign_folds(samples, TARGETS, 5, 1) != assign_folds(samples, TARGETS, 5, 2)


def test_by_site_holds_out_whole_sites_and_merges_sites_sharing_a_patient():
    samples = make_samples(0, "ABCD")
    multi_site_sample = next(sample for sample in samples if sample.site == "A")
    samples.append(replace(multi_site_sample, scan="second_site", site="D"))
    folds = assign_folds(samples, TARGETS, 5, 0, by_site=True)
    sites = [{sample.site for sample in samples if folds[sample.scan] == fold} for fold in set(folds.values())]
    assert sorted(map(sorted, sites)) == [["A", "D"], ["B"], ["C"]]


def test_by_site_requires_three_sites():
    with pytest.raises(InputError, match="at least 3 sites"):
        assign_folds(make_samples(0, "AB"), TARGETS, 5, 0, by_site=True)


def test_test_set_has_requested_fraction_of_scans_and_of_rare_class():
    samples = make_samples(0)
    patients = select_test_patients(samples, TARGETS, 0.2, 0)
    rare_counts = Counter(sample.labels["rare"] for sample in samples if sample.patient in patients)
    assert rare_counts[1] == 1
    assert rare_counts.total() == pytest.approx(0.2 * len(samples), abs=2)
