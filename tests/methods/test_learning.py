"""Every network learns a simple synthetic signal, and detects it in held-out scans."""

from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score

from tbpipe.errors import InputError
from tbpipe.features.autoencoder import AutoencoderSettings
from tbpipe.features.autoencoder.network import Autoencoder
from tbpipe.features.autoencoder.training import BOTH_SIDES, AutoencoderTrainer, select_validation_scans
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData
from tbpipe.methods.network_base import BAGS
from tbpipe.methods.registry import load_method_class
from tbpipe.networks import pretrained
from tbpipe.networks.backbones import Backbone, FrozenBackbone
from tbpipe.networks.settings import BackboneSettings
from tbpipe.networks.weights import save_weights
from tbpipe.study.targets import UNKNOWN, Labels, Target

TARGETS = {side: Target(column=side, side=side, finding="lesion") for side in ("right", "left")}
SCAN_COUNT = 64
TRAIN_COUNT = 40
Y_TRUE = np.column_stack([np.arange(SCAN_COUNT) % 2, np.arange(SCAN_COUNT) // 2 % 2])
TRAIN_LABELS = Labels(TARGETS, np.where(np.arange(TRAIN_COUNT)[:, None] < 4, UNKNOWN, Y_TRUE[:TRAIN_COUNT]))


@pytest.fixture(scope="module")
def backbone_settings(tmp_path_factory):
    timm_path = tmp_path_factory.mktemp("backbone") / "timm.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), timm_path)
    return BackboneSettings(name="test_resnet", weights=timm_path, stages=(0, 1))


@pytest.fixture(scope="module")
def backbone_path(backbone_settings):
    path = backbone_settings.weights.with_name("backbone.safetensors")
    save_weights(pretrained.load_pretrained_backbone(backbone_settings), path)
    return path


def make_bags(size, per_lung):
    """Return two images per scan. A lesion lies in its side's half of an image and, if `per_lung`, in its lung's."""
    rng = np.random.default_rng(0)
    bags = rng.integers(20, 60, (SCAN_COUNT, 2, 3, size, size), dtype="u1")
    for scan, side in np.argwhere(Y_TRUE):
        row = rng.integers(4, size - 12)
        column = rng.integers(2, 6) + side * (size - 14)
        bags[scan, side if per_lung else rng.integers(2), :, row : row + 8, column : column + 8] = 255
    return bags


def make_inputs(bags):
    return InputData({BAGS: bags}, len(bags))


def make_method(kind, steps=50, **settings):
    return load_method_class(kind)(kind=kind, training={"steps": steps, "learning_rate": 0.005}, **settings)


@pytest.fixture
def assert_learns(device, tmp_path):
    def fit_and_check(method, bags, weights_path=None):
        """Check the held-out AUC, and that the saved fit gives equal outputs on the CPU. Return the loaded method."""
        context = Context(TARGETS, device=device.type, initial_weights_path=weights_path)
        method.fit(make_inputs(bags[:TRAIN_COUNT]), TRAIN_LABELS, context)
        probabilities = method.predict_proba(make_inputs(bags[TRAIN_COUNT:]))
        assert min(roc_auc_score(Y_TRUE[TRAIN_COUNT:], probabilities, average=None)) > 0.95

        method.save(tmp_path)
        loaded = method.clone()
        loaded.load(tmp_path, Context(TARGETS))
        X = make_inputs(bags[:4])
        tolerance = 0 if device.type == "cpu" else 1e-4
        np.testing.assert_allclose(loaded.predict_outputs(X), method.predict_outputs(X), rtol=0, atol=tolerance)
        return loaded

    return fit_and_check


@pytest.mark.parametrize(("supervision", "slices_per_step"), [("scan", None), ("slice", 1)])
def test_lungnet_learns(assert_learns, supervision, slices_per_step):
    method = make_method("lungnet", 125, widths=[12] * 5, supervision=supervision, slices_per_step=slices_per_step)
    assert_learns(method, make_bags(66, per_lung=False))


def test_projection_network_learns(assert_learns):
    assert_learns(make_method("projections", widths=[8, 8]), make_bags(32, per_lung=True))


@pytest.mark.parametrize("name", ["resnet18", "resnet26", "test_resnet", "test_efficientnet"])
def test_frozen_backbone_gives_the_features_of_the_unfused_layers(name, device, tmp_path):
    torch.manual_seed(0)
    settings = BackboneSettings(name=name, stages=(1, 3))
    unfused = Backbone(settings)
    for key, values in unfused.state_dict().items():
        if "model." in key and values.ndim == 1:
            values.uniform_(0.5, 1)
    save_weights(unfused, tmp_path / "weights")
    slices = make_bags(32, per_lung=False)[0]
    expected = unfused(torch.tensor(slices) / 255, "halves").detach().numpy()
    features = FrozenBackbone(settings, tmp_path / "weights", device).extract_features(slices, "halves")
    np.testing.assert_allclose(features, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("kind", ["resnet50", "attention"])
def test_head_learns_from_frozen_features(assert_learns, kind, backbone_settings, backbone_path):
    method = make_method(kind, backbone=backbone_settings.model_copy(update={"frozen": True}))
    backbone = FrozenBackbone(backbone_settings, backbone_path)
    bags = make_bags(32, per_lung=kind == "attention")
    assert_learns(method, np.stack([backbone.extract_features(bag, method.pooling) for bag in bags]))


@pytest.mark.parametrize("kind", ["resnet50", "attention"])
def test_backbone_is_fine_tuned_from_its_pretrained_weights(
    assert_learns, kind, backbone_settings, backbone_path, monkeypatch
):
    # Small chunks, so that activations are recomputed as at full size.
    monkeypatch.setattr("tbpipe.networks.backbones.CHUNK_SIZES", {"cpu": 8, "cuda": 8})
    method = make_method(kind, 25, backbone=backbone_settings)
    loaded = assert_learns(method, make_bags(32, per_lung=kind == "attention"), backbone_path)
    before = load_file(backbone_path)["model.conv1.0.weight"]
    after = loaded.network_.features.backbone.state_dict()["model.conv1.0.weight"]
    assert 0 < (before - after).abs().max() < 0.02


def test_lstm_learns_from_the_order_of_slices(assert_learns):
    sequences = np.random.default_rng(0).uniform(0.1, 0.2, (SCAN_COUNT, 6, 2)).astype("f4")
    for scan, side in np.ndindex(Y_TRUE.shape):
        sequences[scan, 2:4, side] = (0.9, 0.01) if Y_TRUE[scan, side] else (0.01, 0.9)
    assert_learns(make_method("lstm", 100), sequences)


def test_autoencoder_learns_to_reconstruct_held_out_lungs(device):
    lungs = np.zeros((SCAN_COUNT, 2, 16, 16, 16), "u1")
    for scan, side in np.ndindex(Y_TRUE.shape):
        lungs[scan, side, 3:13, 3:13, slice(2, 8) if Y_TRUE[scan, side] else slice(8, 14)] = 200
    crops = [{"voxels": voxels} for voxels in lungs]
    patients = [str(index) for index in range(SCAN_COUNT)]
    settings = AutoencoderSettings(joint_epochs=6, learning_rate=0.01)
    trainer = AutoencoderTrainer(settings, crops, patients, seed=0, device=device.type)
    torch.manual_seed(0)
    curve = trainer.fit_network(Autoencoder(size=16, widths=(8, 8), latent_dim=256), "joint", BOTH_SIDES, seed=0)
    mean_lung_loss = (lungs / 255).var(axis=0).mean()
    assert curve[-1]["validation_loss"] < mean_lung_loss / 3


def test_validation_set_has_a_tenth_of_the_patients_with_all_their_scans():
    is_validation = select_validation_scans([f"p{index // 2}" for index in range(100)], 0.1)
    assert is_validation.sum() == 10
    np.testing.assert_array_equal(is_validation[::2], is_validation[1::2])


def test_failed_download_of_weights_names_the_remedies(monkeypatch):
    monkeypatch.setattr(pretrained, "try_to_load_from_cache", Mock(return_value=None))
    monkeypatch.setattr(pretrained, "hf_hub_download", Mock(side_effect=ConnectionError))
    with pytest.raises(InputError, match=r"tbpipe fetch.*backbone\.weights"):
        pretrained.load_pretrained_backbone(BackboneSettings())


def test_weights_of_another_architecture_are_rejected(backbone_settings):
    with pytest.raises(InputError, match="could not be loaded as the weights of resnet18"):
        pretrained.load_pretrained_backbone(BackboneSettings(name="resnet18", weights=backbone_settings.weights))
