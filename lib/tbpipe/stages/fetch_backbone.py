"""Get a backbone's pretrained weights. This is the only stage that may need a network."""

from pathlib import Path

from tbpipe.features.backbone import PretrainedBackbone


def run(backbone: PretrainedBackbone, output: Path) -> None:
    backbone.create(output)
