"""The generator of synthetic disease, and the training loop of the chest network."""

import argparse
import random

import numpy as np
import pytest
import torch

from tbpipe.datasets.phantom import Chest, render_chest
from training.network import ChestNetwork
from training.prepare import prepare_source
from training.sources import SOURCE_SPACING_MM, Source
from training.train import synthesize_example, train_network

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sources():
    return {"phantom": Source(prepare_source(*render_chest(Chest(), SOURCE_SPACING_MM), []), torch.device("cpu"))}


def test_labels_lie_on_tissue_of_their_density(sources):
    random.seed(0)
    torch.manual_seed(0)
    hu, lung, opacity, fluid, _ = torch.cat([synthesize_example(sources).volumes for _ in range(8)], 1).numpy()
    healthy_hu = np.median(hu[(lung > 0.9) & (opacity == 0)])
    assert -970 < healthy_hu < -700
    assert np.median(hu[opacity > 0.9]) > healthy_hu + 100
    assert -10 < np.median(hu[fluid > 0.9]) < 30
    assert (lung + fluid).max() < 1.001


def test_training_updates_every_parameter(sources, tmp_path):
    network = ChestNetwork()
    path = tmp_path / "weights.pt"
    initial = {name: parameter.detach().clone() for name, parameter in network.named_parameters()}
    train_network(network, sources, argparse.Namespace(minutes=0.05, start=0, batch_voxels=1.4e5, output_path=path))
    trained = torch.load(path)
    assert all(trained[name].isfinite().all() and not torch.equal(trained[name], initial[name]) for name in initial)
