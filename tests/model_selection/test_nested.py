import numpy as np

from tbpipe.model_selection.nested import (
    get_out_of_fold,
    get_train_mask,
    list_cv_fits,
    nest_first_stage,
    nest_later_stage,
)

FOLDS = np.random.default_rng(0).permutation(np.arange(17) % 5)
SCANS = np.arange(17)


def encode_provenance(held_out, rows):
    """Return, as each scan's prediction, its index and a bitmask of the folds `held_out`."""
    return np.array([[scan, sum(2**fold for fold in held_out)] for scan in SCANS[rows]])


EXPECTED = [[[scan, 2**outer | 2**fold] for scan, fold in enumerate(FOLDS)] for outer in range(5)]


def test_five_folds_need_fifteen_fits():
    assert len(set(list_cv_fits(FOLDS))) == 15


def test_each_entry_comes_from_the_fit_without_the_outer_fold_and_the_scans_own():
    nested = nest_first_stage(FOLDS, lambda held_out: encode_provenance(held_out, ~get_train_mask(held_out, FOLDS)))
    assert nested.tolist() == EXPECTED
    assert get_out_of_fold(nested, FOLDS)[:, 1].tolist() == (2**FOLDS).tolist()


def test_later_stage_is_fitted_without_the_outer_and_the_predicted_fold():
    def fit_predict(outer_fold, train_mask, test_mask, held_out):
        assert set(held_out) == {outer_fold, *FOLDS[test_mask]}
        assert set(FOLDS[train_mask]) == set(range(5)) - set(held_out)
        return encode_provenance(held_out, test_mask)

    assert nest_later_stage(FOLDS, fit_predict).tolist() == EXPECTED
