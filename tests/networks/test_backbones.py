import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from tbpipe.errors import InputError
from tbpipe.networks.backbones import PIXEL_FEATURE_COUNT, Backbone, FrozenBackbone
from tbpipe.networks.pretrained import load_pretrained_backbone
from tbpipe.networks.settings import BackboneSettings
from tbpipe.networks.timm_models import resolve_stages
from tbpipe.networks.weights import save_weights

SIZES = [(96, 64), (160, 112), (199, 199)]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "stages", "expected_indices"),
    [
        ("resnet18", (0, 1, 2, 3, 4), (0, 1, 2, 3, 4)),
        ("convnext_atto", (1, 4), (0, 3)),
        ("vgg11", (0, 4), (1, 5)),
        ("levit_128s", (3, 4), (0, 1)),
        ("vit_small_patch14_dinov2", (1, 2, 3, 4), (2, 5, 8, 11)),
        ("vit_small_patch14_dinov2", (-2, -1), (10, 11)),
        ("vit_small_patch14_dinov2", (11,), (11,)),
    ],
)
def test_stages_select_maps_by_stride_or_by_fraction_of_depth(name, stages, expected_indices):
    assert resolve_stages(BackboneSettings(name=name, stages=stages)) == expected_indices


@pytest.mark.parametrize(
    ("name", "channel_count", "expected_grid"),
    [
        ("test_resnet", 32 + 48, (12, 8)),
        ("test_convnext", 24 + 32, (12, 8)),
        ("test_efficientnet", 24 + 32, (12, 8)),
        ("regnetx_002", 24 + 56, (12, 8)),
        ("densenet121", 256 + 512, (12, 8)),
        ("test_mambaout", 16 + 32, (12, 8)),  # channels last
        ("test_vit", 2 * 64, (6, 4)),
        ("deit_tiny_distilled_patch16_224", 2 * 192, (6, 4)),
        ("vit_small_patch14_dinov2", 2 * 384, (7, 5)),
        ("eva02_tiny_patch14_224", 2 * 192, (7, 5)),
        # These reject the size, and get images resized to their pretraining size.
        ("swin_tiny_patch4_window7_224", 96 + 192, (28, 28)),  # channels last
        ("maxvit_pico_rw_256", 32 + 64, (32, 32)),
        ("mixer_s32_224", 2 * 512, (7, 7)),
    ],
)
def test_architecture_gives_features_and_gradients_at_every_image_size(name, channel_count, expected_grid):
    backbone = Backbone(BackboneSettings(name=name, stages=(1, 2)))
    with torch.no_grad():
        shapes = [backbone(torch.rand(1, 3, *size), "halves").shape for size in SIZES]
    assert shapes == [(1, 4 * channel_count)] * len(SIZES)
    patches = backbone(torch.rand(1, 3, *SIZES[0]), "patches")
    assert patches.shape == (1, *expected_grid, channel_count + PIXEL_FEATURE_COUNT)
    patches.square().sum().backward()
    assert any(parameter.grad is not None and parameter.grad.any() for parameter in backbone.parameters())


def test_patches_of_a_resized_channels_last_model_are_aligned_with_the_image():
    backbone = Backbone(BackboneSettings(name="swin_tiny_patch4_window7_224", stages=(1,)))
    images = torch.zeros(2, 3, 96, 64)
    images[1, :, 72:76, 8:12] = 1
    with torch.no_grad():
        blank, marked = backbone(images, "patches")[..., :-PIXEL_FEATURE_COUNT]
    change = (marked - blank).norm(dim=-1)
    row, column = np.unravel_index(int(change.argmax()), change.shape)
    assert (row / change.shape[0], column / change.shape[1]) == pytest.approx((74 / 96, 10 / 64), abs=0.05)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224.augreg_in21k", "test_convnext"])
def test_pretrained_weights_give_timms_features_after_saving(name, tmp_path):
    settings = BackboneSettings(name=name, weights=tmp_path / "timm.safetensors", stages=(4,))
    model = timm.create_model(name).eval()
    save_file(model.state_dict(), settings.weights)
    backbone = load_pretrained_backbone(settings)
    save_weights(backbone, tmp_path / "saved")
    images = torch.randint(256, (1, 3, 224, 224), dtype=torch.uint8)
    with torch.no_grad():
        (maps,) = model.forward_intermediates((images / 255 - backbone.mean) / backbone.std, 1, intermediates_only=True)
    features = FrozenBackbone(settings, tmp_path / "saved").extract_features(images.numpy(), "patches")
    np.testing.assert_allclose(features[..., :-PIXEL_FEATURE_COUNT], maps.permute(0, 2, 3, 1), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "stages", "expected_message"),
    [
        ("convnext_atto", (0, 1), r"convnext_atto has no stage 0\..*\[1, 2, 3, 4\]"),
        ("levit_128s", (1, 2), r"levit_128s has no stage 1\..*\[3, 4\]"),
        ("vit_tiny_patch16_224", (12,), r"vit_tiny_patch16_224 has no stage 12\..*-12 to -1"),
        ("resnet18", (-6,), "resnet18 has no stage -6"),
        ("resnet18.no_such_tag", (4,), "resnet18.no_such_tag.*Invalid pretrained tag"),
        ("resnet19", (4,), "timm knows no pretrained model 'resnet19'"),
    ],
)
def test_invalid_backbone_is_rejected_before_the_download(name, stages, expected_message, monkeypatch):
    monkeypatch.setattr("tbpipe.networks.pretrained.fetch_weights", lambda _: pytest.fail("weights were requested"))
    with pytest.raises(InputError, match=expected_message):
        load_pretrained_backbone(BackboneSettings(name=name, stages=stages))


def test_model_without_2d_maps_is_rejected_when_its_weights_are_loaded(tmp_path, monkeypatch):
    settings = BackboneSettings(name="test_vit", weights=tmp_path / "timm.safetensors")
    model = timm.create_model(settings.name)
    save_file(model.state_dict(), settings.weights)
    monkeypatch.setattr(type(model), "forward_intermediates", lambda *_, **__: [torch.zeros(1, 100, 64)])
    with pytest.raises(InputError, match=r"test_vit gives no usable feature maps \(its outputs do not have the axes"):
        load_pretrained_backbone(settings)


@pytest.mark.parametrize(
    ("name", "indices", "options"),
    [
        ("test_vit", (1, 3), {"dynamic_img_size": True, "dynamic_img_pad": True}),
        ("test_convnext", (1, 2), {}),
        ("test_resnet", (0, -1), {}),
        ("test_mambaout", (1, 2), {}),
    ],
)
def test_raw_maps_are_those_of_a_format_1_model(name, indices, options):
    old_model = timm.create_model(name, features_only=True, out_indices=indices, **options).eval()
    backbone = Backbone(BackboneSettings(name=name, stages=indices, raw_maps=True))
    backbone.model.load_state_dict(old_model.state_dict())
    images = torch.rand(1, 3, 96, 64)
    old_maps = old_model((images - backbone.mean) / backbone.std)
    expected = torch.nn.functional.adaptive_max_pool2d(old_maps[0], (1, 2)).flatten(1)
    torch.testing.assert_close(backbone(images, "halves")[:, : expected.shape[1]], expected)
