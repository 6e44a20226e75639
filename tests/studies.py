"""Tiny studies of phantoms, and two ways to run them."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

import pandas as pd
import yaml

from tbpipe.datasets.demo import make_demo_rows
from tbpipe.stages.__main__ import parse_arguments
from tbpipe.stages.job import Job
from tbpipe.stages.records import SPEC_FILE
from tbpipe.study.config import CONFIG, read_yaml
from tbpipe.study.shipped import SHIPPED
from tbpipe.workflow.snapshot import load_study

SHEET = Path("config/samples.csv")
TINY = yaml.safe_load((Path(__file__).parent / "tiny.yaml").read_text())
LOCAL_OPTIONS = ("--cores", 2, "--max-threads", 1)
"""One thread per job, as `run_in_process` has."""


def make_study(directory, train=12, test=2, **settings):
    """Write a study with the demo's targets and the default methods, at tiny sizes and in three folds."""
    import timm
    import torch
    from safetensors.torch import save_file

    (directory / "config").mkdir(parents=True)
    shutil.copy(SHIPPED / "Snakefile", directory)
    demo = yaml.safe_load((SHIPPED / CONFIG).read_text())
    config = {"targets": demo["targets"], "metadata": demo["metadata"]} | TINY | settings
    (directory / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False))
    sheet = pd.DataFrame(make_demo_rows(train, test))
    sheet["fold"] = [str(n % 3) for n in range(train)] + [""] * test
    sheet.to_csv(directory / SHEET, index=False)
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), directory / "backbone.safetensors")
    return directory


def copy_study(study, directory):
    return Path(shutil.copytree(study, directory))


@contextlib.contextmanager
def edit_sheet(study):
    sheet = pd.read_csv(study / SHEET, dtype=str, keep_default_na=False)
    yield sheet
    sheet.to_csv(study / SHEET, index=False)


@contextlib.contextmanager
def edit_config(study):
    config = yaml.safe_load((study / CONFIG).read_text())
    yield config
    (study / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False))


def read_study(study):
    with contextlib.chdir(study):
        return load_study(read_yaml(CONFIG))


def read_predictions(study):
    """Return each method's table, indexed by scan."""
    files = sorted((study / "results/predictions").glob("*.csv"))
    return {file.stem: pd.read_csv(file, index_col="scan") for file in files}


def run_snakemake(study, *arguments, check=True, **environment):
    command = [sys.executable, "-m", "snakemake", *map(str, arguments)]
    process = subprocess.run(
        command, cwd=study, env=os.environ | environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert not (check and process.returncode), process.stdout[-4000:]
    return process


@dataclass(frozen=True)
class PlannedJob:
    rule: str
    name: str
    """`RULE: LABEL`, followed by the wildcards `shard` and `split` where the label lacks them."""
    arguments: tuple[str, ...]


def list_pending_jobs(study, *arguments, **environment):
    """Return the jobs of tbpipe's rules that a dry run lists."""
    text = run_snakemake(study, *arguments, "--dry-run", "--printshellcmds", "--cores", 1, **environment).stdout
    jobs = []
    for command in re.findall(r" -m tbpipe\.stages (.*)", text):
        words = shlex.split(command)
        spec = json.loads((study / words[0] / SPEC_FILE).read_text())
        details = [v for k, v in spec["wildcards"].items() if k in ("shard", "split") and v not in spec["label"]]
        jobs.append(PlannedJob(spec["rule"], ", ".join([f"{spec['rule']}: {spec['label']}", *details]), tuple(words)))
    return jobs


def run_in_process(study, *arguments):
    """Run the jobs that a dry run lists in this process, which spares each one its imports. Return them."""
    import torch
    from threadpoolctl import threadpool_limits

    jobs = list_pending_jobs(study, *arguments)
    parsed = {job: parse_arguments(job.arguments) for job in jobs}
    producers = {path: job for job, (_, paths) in parsed.items() for path in paths["output"]}
    graph = {
        job: {producers.get(path, job) for values in paths.values() for path in values} - {job}
        for job, (_, paths) in parsed.items()
    }
    torch.set_num_threads(1)
    with contextlib.chdir(study), threadpool_limits(1):
        for job in TopologicalSorter(graph).static_order():
            options, paths = parsed[job]
            Job(options.parameters, paths, time.time_ns()).run(options.log, thread_count=1, tracks_libraries=True)
    # Snakemake's own record of an earlier run would make it repeat these jobs.
    shutil.rmtree(study / ".snakemake/metadata", ignore_errors=True)
    return jobs
