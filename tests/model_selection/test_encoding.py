import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from tbpipe.model_selection.encoding import Encoding
from tbpipe.model_selection.settings import EncodingSettings


def encode_table(train, test, **settings):
    encoding = Encoding.fit(pd.DataFrame(train), EncodingSettings(name="x", **settings))
    return Encoding.model_validate_json(encoding.model_dump_json()).transform(pd.DataFrame(test))


def test_metadata_is_scaled_imputed_and_one_hot_encoded_from_the_training_scans():
    train = {"age": [20, 40, None], "sex": ["f", "m", None]}
    test = {"age": [50, None], "sex": ["m", "unseen"]}
    #                           age  missing  f  m
    expected = np.array([[2, 0, 0, 1], [0, 1, 0, 0]])
    np.testing.assert_array_equal(encode_table(train, test, categorical=["sex"])["x"], expected)


def test_columns_near_zero_for_all_training_scans_are_dropped():
    train = {"active": [1, -1], "inactive": [1e-5, -1e-5], "size_mm": [9000, 7000]}
    features = encode_table(
        train, {"active": [2], "inactive": [5], "size_mm": [8000]}, near_zero=1e-3, beside_pca=["size_mm"]
    )
    np.testing.assert_array_equal(features["x"], [[2, 0]])


def test_principal_components_equal_scikit_learns_and_sizes_are_appended():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 8)) @ rng.normal(size=(8, 8)), columns=list("abcdefgh"))
    feature_sets = encode_table(table, table, pca_components=[3, 50], beside_pca=["h"])
    expected = PCA(3, svd_solver="full").fit_transform(scale(table.iloc[:, :7]))
    np.testing.assert_allclose(abs(feature_sets["x_pca3"][:, :3]), abs(expected / expected.std()), atol=1e-5)
    np.testing.assert_allclose(feature_sets["x_pca3"][:, 3], scale(table.h), atol=1e-5)
    assert feature_sets["x_pca50"].shape == (40, 8)


def test_component_whose_loadings_sum_to_zero_is_kept():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=40)
    table = pd.DataFrame({"a": signal, "b": -signal + 0.1 * rng.normal(size=40)})
    pca = PCA(svd_solver="full").fit(scale(table))
    assert abs(pca.components_[0].sum()) < 1e-9
    feature_sets = encode_table(table, table, pca_components=[1, 2])
    for count in (1, 2):
        expected = pca.transform(scale(table))[:, :count]
        actual = feature_sets[f"x_pca{count}"]
        # Loadings of equal magnitude leave a component's sign to rounding.
        np.testing.assert_allclose(actual * np.sign(actual[0] * expected[0]), expected / expected.std(), atol=1e-5)


def test_constant_table_gives_one_zero_column():
    feature_sets = encode_table({"a": [1, 1], "b": [None, None]}, {"a": [2], "b": [3]}, pca_components=[2])
    assert {name: values.tolist() for name, values in feature_sets.items()} == {"x": [[0]], "x_pca2": [[0]]}


def test_column_of_ones_and_missing_values_is_kept():
    assert encode_table({"smoker": [1, None, 1]}, {"smoker": [1, None]})["x"].tolist() == [[0, 0], [0, 1]]


def test_a_value_missing_only_at_prediction_is_imputed_with_the_median_and_not_read_as_zero():
    train = {"lesion_ml": [100, 200, 900], "volume_ml": [3000, 4000, 5000]}
    test = {"lesion_ml": [np.nan, 200, 0], "volume_ml": [4500, 4500, 4500]}
    for features in encode_table(train, test, long_tailed=True, pca_components=[2]).values():
        np.testing.assert_array_equal(features[0], features[1])
        assert not np.allclose(features[0], features[2])


def test_columns_missing_in_the_same_scans_share_one_indicator():
    table = {"left_ml": [1, 3, np.nan], "total_ml": [2, 6, np.nan], "max_hu": [np.nan, 1, 3]}
    assert encode_table(table, table)["x"].tolist() == [[-1, -1, 0, 0, 1], [1, 1, -1, 0, 0], [0, 0, 1, 1, 0]]


def test_a_column_missing_in_all_training_scans_is_ignored_at_prediction():
    train = {"max_hu": [np.nan, np.nan], "volume_ml": [1, 3]}
    assert encode_table(train, {"max_hu": [900], "volume_ml": [3]}, long_tailed=True)["x"].shape == (1, 1)
