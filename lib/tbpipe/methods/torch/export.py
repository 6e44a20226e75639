"""Exporting a user's module to ONNX, so that the saved model needs none of the user's code."""

import copy
import logging

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from tbpipe.methods.torch.network import OnnxModule, UserNetwork

log = logging.getLogger(__name__)

LOGIT_TOLERANCE = 1e-3


def export_network(network: UserNetwork) -> tuple[bytes, UserNetwork] | None:
    """Return the ONNX graph of `network.module` and a copy of `network` that runs it, or None if none is equal."""
    wrapper = copy.deepcopy(network).cpu().eval()
    batch = network.example_bag.cpu() / 255
    try:
        program = torch.onnx.export(wrapper.module, (batch,), input_names=["batch"], verbose=False)
        assert program is not None
        # The metadata holds stack traces, with paths of this machine.
        ClearMetadataAndDocStringPass()(program.model)
        graph = program.model_proto.SerializeToString()
        exported = OnnxModule(graph)
        # The mirrored scan shows whether the export froze a value of the example.
        for probe in (batch, batch.flip(1, -1)):
            with torch.no_grad():
                expected = wrapper.module(probe)
            torch.testing.assert_close(exported(probe), expected, rtol=LOGIT_TOLERANCE, atol=LOGIT_TOLERANCE)
    except Exception as error:  # the exporter raises many types for what it does not support
        log.warning("The network cannot be exported to ONNX, so `predict` will need --module: %.300s", error)
        return None
    wrapper.module = exported
    return graph, wrapper
