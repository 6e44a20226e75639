"""An LSTM over the sequence of a slice network's outputs (team FSEI, ImageCLEF 2019)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from tbpipe.methods.network_base import NetworkMethod, SecondStageMethod
from tbpipe.networks.settings import TrainingSettings
from tbpipe.study.targets import Targets, get_probability_columns

if TYPE_CHECKING:
    from tbpipe.networks.bags import BagNetwork


class LstmMethod(NetworkMethod, SecondStageMethod):
    learns_grades: ClassVar[bool] = True

    network: str = "lungnet"
    hidden: PositiveInt = 16
    training: TrainingSettings = TrainingSettings(steps=150, scans_per_step=32, learning_rate=5e-3)

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> BagNetwork:
        from tbpipe.methods.lstm.network import SliceLstm

        return SliceLstm(item_shape[-1], self.hidden, len(get_probability_columns(targets)))

    def pool_outputs(self, outputs: NDArray, targets: Targets) -> NDArray[np.float32]:
        """Pool the one output per scan like a single slice, which maps grades to the binary cut."""
        from tbpipe.methods.pooling import pool_slices

        return pool_slices(outputs, targets, "mean")
