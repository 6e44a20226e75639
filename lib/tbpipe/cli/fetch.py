"""`tbpipe fetch`"""

from pathlib import Path
from typing import Annotated

import typer

from tbpipe.cli.terminal import print_lines


def fetch(study: Annotated[Path, typer.Argument(metavar="[STUDY]", help="The study's directory.")] = Path()) -> None:
    """Download the pretrained weights that the study needs, so that it can then run without a network."""
    from contextlib import chdir

    from tbpipe.features.backbone import PretrainedBackbone
    from tbpipe.methods.resolution import resolve_methods
    from tbpipe.networks.pretrained import fetch_weights, load_pretrained_backbone
    from tbpipe.plugins import add_import_directory
    from tbpipe.study.config import load_config

    config = load_config(study)
    add_import_directory(study)
    with chdir(study):
        methods = resolve_methods(config).values()
        artifacts = [a for method in methods for a in (*method.list_artifacts(), method.get_initial_weights())]
        backbones = dict.fromkeys(a.settings for a in artifacts if isinstance(a, PretrainedBackbone))
        for backbone in backbones:
            load_pretrained_backbone(backbone)  # a file that does not load is better found now than in the queue
            print_lines(f"{backbone.name}: {fetch_weights(backbone)}")
    if not backbones:
        print_lines("No method of this study uses pretrained weights.")
