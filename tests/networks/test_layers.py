import pytest
import torch
from torch import nn

from tbpipe.methods.lungnet import LungNetMethod
from tbpipe.methods.lungnet.network import LocalResponseNorm
from tbpipe.networks.augmentation import Augmentation, draw_transforms, resample_batch
from tbpipe.networks.bags import BagNetwork
from tbpipe.networks.settings import AugmentationSettings
from tbpipe.study.targets import Target


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_lungnet_has_the_layers_that_the_paper_names():
    network = LungNetMethod().build_network({"a": Target(column="a")}, (3, 119, 119)).eval()
    layers = [nn.Conv2d, nn.ReLU, LocalResponseNorm, nn.MaxPool2d]
    expected = [[*layers, nn.Dropout2d]] * 3 + [layers] * 2
    assert [[type(layer) for layer in block] for block in network.blocks] == expected
    assert sum(isinstance(layer, nn.Linear) for layer in network.modules()) == 2
    bag = torch.randint(0, 255, (2, 3, 119, 119), dtype=torch.uint8)
    torch.testing.assert_close(network.predict_proba(bag), torch.sigmoid(network(bag[None])[0]))


def test_local_response_normalization_equals_torchs():
    norm = LocalResponseNorm(9)
    maps = torch.rand(2, 9, 5, 5) * 4
    torch.testing.assert_close(norm(maps), nn.LocalResponseNorm(norm.size, norm.alpha, norm.beta, norm.k)(maps))


@pytest.mark.parametrize("shape", [(9, 12), (6, 7, 8)])
def test_resampling_equals_torchs_affine_grid(shape):
    batch = torch.rand(4, 2, *shape)
    transforms = draw_transforms(4, len(shape), AugmentationSettings(probability=1))
    grid = nn.functional.affine_grid(transforms, batch.shape, align_corners=False)
    expected = nn.functional.grid_sample(batch, grid, align_corners=False)
    torch.testing.assert_close(resample_batch(batch, transforms), expected)


@pytest.mark.parametrize("kind", ["shift", "rotation_degrees", "scale", "crop", "shear"])
def test_each_transform_applies_to_half_of_the_samples(kind):
    disabled = dict.fromkeys(["shift", "rotation_degrees", "scale", "crop", "shear"], 0)
    transforms = draw_transforms(2000, 3, AugmentationSettings(**disabled | {kind: 0.2}))
    assert (transforms != torch.eye(3, 4)).flatten(1).any(1).float().mean() == pytest.approx(0.5, abs=0.04)


def test_augmentation_never_mirrors_and_is_disabled_in_eval_mode():
    images = torch.zeros(300, 1, 24, 24)
    images[..., 8:16, 3:7] = 1
    augmentation = Augmentation(AugmentationSettings(probability=1))
    augmented = augmentation(images)
    assert not torch.equal(augmented, images)
    assert augmented[..., 12:].max() == 0 and augmented.sum((1, 2, 3)).min() > 10
    assert augmentation.eval()(images) is images


class ConstantNetwork(BagNetwork):
    def __init__(self):
        super().__init__(output_count=2)
        self.logits = nn.Parameter(torch.zeros(2))

    def forward(self, bags):
        return self.logits.expand(len(bags), 1, 2)


def test_unknown_labels_add_nothing_to_the_loss():
    network = ConstantNetwork()
    network.compute_loss(torch.zeros(2), torch.tensor([[1, torch.nan], [1, torch.nan]])).backward()
    assert network.logits.grad.tolist() == [-0.5, 0]


def test_rare_class_is_upweighted_without_biasing_the_probabilities():
    network = ConstantNetwork()
    y_true = torch.zeros(998, 2)
    y_true[:99, 0] = 1
    network.set_class_weights(y_true)
    network.compute_loss(torch.zeros(998), y_true).backward()
    assert network.positive_weight[0] == pytest.approx(3)
    assert network.logits.grad.abs().max() < 0.005  # it starts at the optimum, which is the prevalence
    network.logits.data[1] = 5
    assert network.predict_proba(torch.zeros(1))[0].tolist() == pytest.approx([0.1, 0.001])
