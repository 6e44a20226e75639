"""Convert trained weights to the ONNX file that tbpipe ships.

python -m training.export weights.pt lib/tbpipe/imaging/chest_network.onnx
"""

import argparse
from pathlib import Path

import onnx
import torch

from training.network import ChestNetwork


def export_network(network: ChestNetwork, output_path: Path) -> None:
    z, y, x = (multiple * torch.export.Dim(name, min=2, max=64) for name, multiple in (("z", 8), ("y", 16), ("x", 16)))
    program = torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 24, 64, 80), torch.zeros(1)),
        input_names=["hu", "reference_hu"],
        output_names=["logits"],
        dynamic_shapes=({1: z, 2: y, 3: x}, None),
        verbose=False,
    )
    model = program.model_proto
    # The exporter records stack traces, with the paths of the machine that it ran on.
    for entry in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        entry.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    onnx.save(model, output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights_path", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    network = ChestNetwork()
    network.load_state_dict(torch.load(arguments.weights_path, "cpu"))
    export_network(network, arguments.output_path)


if __name__ == "__main__":
    main()
