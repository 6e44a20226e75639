from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from tbpipe.errors import InputError
from tbpipe.networks.devices import CPU, select_device
from tbpipe.networks.loading import prefetch_batches
from tbpipe.networks.training import Checkpoint, DataSource, Network, Schedule, train_network

X = np.random.default_rng(0).normal(size=(32, 3)).astype("f4")
BATCHES_PER_EPOCH = 4
SCHEDULE = Schedule(6, 0.1, anneal=True)


class LinearRegressor(Network):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 1))

    def compute_loss(self, inputs, targets):
        return nn.functional.mse_loss(self.layers(inputs).float()[:, 0], targets)


def read_rows(rows):
    return X[rows], X[rows].sum(1)


def make_data_source(read_batch=read_rows, **options):
    return DataSource(lambda rng: list(rng.permutation(len(X)).reshape(BATCHES_PER_EPOCH, -1)), read_batch, **options)


def get_weights(network):
    return torch.cat([parameter.flatten() for parameter in network.parameters()]).tolist()


def interrupt_in_fourth_epoch(checkpoint_path, device):
    """Return the checkpoint of an interrupted training."""

    def read_until_interrupt(rows):
        if reader.call_count == 3 * BATCHES_PER_EPOCH + 3:
            raise KeyboardInterrupt
        return read_rows(rows)

    reader = Mock(side_effect=read_until_interrupt)
    checkpoint = Checkpoint(checkpoint_path, interval_s=0)
    with pytest.raises(KeyboardInterrupt):
        train_network(LinearRegressor(), make_data_source(reader), SCHEDULE, 1, device, checkpoint)
    return checkpoint


def assert_resumes_exactly(checkpoint, device):
    resumed = LinearRegressor()
    uninterrupted = LinearRegressor()
    reader = Mock(side_effect=read_rows)
    curve = train_network(resumed, make_data_source(reader), SCHEDULE, 1, device, checkpoint)
    assert reader.call_count == 3 * BATCHES_PER_EPOCH  # the three finished epochs were not repeated
    assert curve == train_network(uninterrupted, make_data_source(), SCHEDULE, 1, device)
    assert get_weights(resumed) == get_weights(uninterrupted)


def test_seed_determines_the_weights():
    first, repeated, reseeded = (LinearRegressor() for _ in range(3))
    curve = train_network(first, make_data_source(), Schedule(10, 0.1), seed=1)
    train_network(repeated, make_data_source(), Schedule(10, 0.1), seed=1)
    train_network(reseeded, make_data_source(), Schedule(10, 0.1), seed=2)
    assert get_weights(first) == get_weights(repeated) != get_weights(reseeded)
    assert curve[-1]["loss"] < curve[0]["loss"] / 3


def test_interrupted_training_resumes_and_ends_with_the_same_weights(tmp_path, device):
    assert_resumes_exactly(interrupt_in_fourth_epoch(tmp_path / "state.pt", device), device)


def test_float16_training_resumes_with_the_gradient_scalers_state(tmp_path, monkeypatch):
    monkeypatch.setattr("tbpipe.networks.training.get_training_dtype", lambda _: torch.float16)
    checkpoint = interrupt_in_fourth_epoch(tmp_path / "state.pt", CPU)
    # The initial scale overflows float16, so a scaler that starts anew would skip steps.
    assert torch.load(checkpoint.path)["scaler"]["scale"] < torch.amp.GradScaler("cpu").get_scale()
    assert_resumes_exactly(checkpoint, CPU)
    assert torch.load(checkpoint.path)["scaler"]["_growth_tracker"] > 3 * BATCHES_PER_EPOCH


def test_checkpoint_without_scaler_state_resumes_in_float16(tmp_path, monkeypatch):
    checkpoint = interrupt_in_fourth_epoch(tmp_path / "state.pt", CPU)
    monkeypatch.setattr("tbpipe.networks.training.get_training_dtype", lambda _: torch.float16)
    reader = Mock(side_effect=read_rows)
    train_network(LinearRegressor(), make_data_source(reader), SCHEDULE, 1, CPU, checkpoint)
    assert reader.call_count == 3 * BATCHES_PER_EPOCH


def test_early_stopping_keeps_the_best_epoch():
    def read_batch(rows):
        return (X, -X.sum(1)) if rows is None else read_rows(rows)

    network = LinearRegressor()
    after_one_epoch = LinearRegressor()
    data = make_data_source(read_batch, validation_batches=[None])
    curve = train_network(network, data, Schedule(50, 0.1, patience=3), seed=1)
    train_network(after_one_epoch, make_data_source(), Schedule(1, 0.1), seed=1)
    assert len(curve) == 4
    assert get_weights(network) == get_weights(after_one_epoch)


def test_nan_loss_raises_an_error():
    data = make_data_source(lambda rows: (X[rows], np.full(len(rows), np.nan, "f4")))
    with pytest.raises(FloatingPointError, match="NaN"):
        train_network(LinearRegressor(), data, Schedule(2, 0.1), seed=1)


def test_prefetching_keeps_every_batch_in_order():
    assert list(prefetch_batches(lambda index: [index], range(4))) == [[0], [1], [2], [3]]


def test_gpu_job_does_not_fall_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="gpu: false"):
        select_device(gpu=True)
