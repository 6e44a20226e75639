"""Opening the study of a Snakemake run.

Cluster jobs parse the Snakefile again. They read a snapshot, so that editing the config or the sample sheet during a
run affects only the next run.
"""

import atexit
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tbpipe.errors import InputError
from tbpipe.io.files import write_atomically
from tbpipe.methods.resolution import list_method_entries, resolve_methods
from tbpipe.plugins import add_import_directory
from tbpipe.stages.conda import LAUNCH_PREFIX_VARIABLE, RUN_VARIABLE
from tbpipe.stages.fingerprints import STATE_DIRECTORY
from tbpipe.study.config import CONFIG, parse_config, read_yaml
from tbpipe.study.label_checks import find_label_issues
from tbpipe.study.plan import load_plan
from tbpipe.study.sheet import read_samples
from tbpipe.workflow.study import Study

log = logging.getLogger(__name__)


def open_study(config_values: Mapping[str, Any]) -> Study:
    """Return the study as it was when this run began. Exit with a message if it is invalid."""
    add_import_directory(Path())
    # As part of the rules' commands, the path would make a new environment rerun every job.
    os.environ["TBPIPE_PYTHON"] = sys.executable
    inherited_path = get_snapshot_path()
    if inherited_path.is_file():
        return pickle.loads(inherited_path.read_bytes())
    try:
        study = load_study(config_values)
    except InputError as error:
        sys.exit(f"Error: {error}")
    for issue in find_label_issues(study.config, list(study.samples.values())):
        log.warning("Warning: %s", issue.message)
    os.environ[RUN_VARIABLE] = uuid.uuid4().hex
    os.environ[LAUNCH_PREFIX_VARIABLE] = os.environ.get("CONDA_PREFIX", "none")
    with write_atomically(get_snapshot_path()) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(study))
    atexit.register(get_snapshot_path().resolve().unlink, missing_ok=True)
    return study


def load_study(config_values: Mapping[str, Any]) -> Study:
    """Read the study in the working directory. `config_values` has all of Snakemake's config files merged."""
    # Snakemake's own parser keeps the last of two equal keys, which this one rejects.
    base_values = (read_yaml(CONFIG) or {}) if CONFIG.exists() else config_values
    config = parse_config(config_values)
    base_names = list(list_method_entries(config.model_copy(update={"methods": base_values.get("methods")})))
    methods = resolve_methods(config, list_method_entries(config).keys() - base_names, load_plan(Path()))
    return Study(config, methods, read_samples(Path(), config), base_names)


def get_snapshot_path() -> Path:
    return STATE_DIRECTORY / "runs" / f"{os.environ.get(RUN_VARIABLE)}.pickle"
