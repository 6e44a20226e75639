# The study, the resources, and the input functions of the rules in this directory.

import re
from functools import cache

from tbpipe.workflow.description import list_autoencoder_stages, list_shown_embeddings
from tbpipe.workflow.messages import format_failures, format_results
from tbpipe.workflow.resources import (
    estimate_network_memory_mb,
    estimate_scan_memory_mb,
    get_gpu_resources,
    scale_by_attempt,
)
from tbpipe.workflow.snapshot import open_study
from tbpipe.workflow.study import get_phantom_number, list_user_files
from tbpipe.workflow.tracking import ChangeTracker, drop_wildcard_paths

study = open_study(config)
tracker = ChangeTracker(study, ancient)

# For the study's own Snakefile.
RESULTS = study.list_results() + drop_wildcard_paths(study.list_missing_files())
SAMPLES = study.samples


# Cluster jobs find the snapshot of the study through these.
envvars:
    "TBPIPE_RUN",
    "TBPIPE_LAUNCH_CONDA_PREFIX",


pathvars:
    work=str(study.work_directory),


ENVIRONMENT = "../envs/tbpipe.yaml"

# Patterns for the wildcard `method`: the networks have one job per group of fits, and the other methods one in all.
NETWORKS = "|".join(map(re.escape, study.network_names)) or "(?!)"
OTHER_METHODS = "|".join(re.escape(name) for name in study.methods if name not in study.network_names) or "(?!)"
ALL_METHODS = "|".join(map(re.escape, study.methods))

# Memory is in MB and runtime in minutes. Both double with each retry.
GPU = get_gpu_resources(study)
NETWORK_THREADS = 2 if study.config.uses_gpu else 1  # the second prefetches batches
NETWORK_MB = estimate_network_memory_mb(study)
SCAN_COUNT = len(study.included)
TABLE_MB = 1500 + SCAN_COUNT / 2
TABLE_MINUTES = 5 + SCAN_COUNT / 200
PRESET_FACTOR = {"quick": 0.5, "cpu": 1, "full": 4}[study.config.preset]


def call_stage(path_options=""):
    """Return the command that calls `run` in lib/tbpipe/stages/RULE.py, with the Python that runs Snakemake."""
    options = "--log {log:q} --threads {threads} --limits {resources.mem_mb} {resources.runtime} --output {output:q}"
    return f'"$TBPIPE_PYTHON" -P -m tbpipe.stages {{input.parameters:q}} {options} {path_options}'


def estimate_shard_mb(wildcards):
    return estimate_scan_memory_mb(study, wildcards.shard)


def estimate_shard_minutes(wildcards):
    return 5 + len(study.get_samples(wildcards.shard))


@cache
def get_output_patterns(rule_name):
    return [str(pattern) for pattern in getattr(rules, rule_name).output]


def list_outputs(rule_name, **wildcards):
    """Return the first output of a rule, for every combination of the wildcards' values."""
    return [tracker.mark_output(path) for path in expand(get_output_patterns(rule_name)[0], **wildcards)]


def track_parameters(rule_name):
    """Return the input with a job's settings and labels, which reruns it when its record is outdated."""

    def write_parameters(wildcards):
        outputs = [pattern.format(**wildcards) for pattern in get_output_patterns(rule_name)]
        return tracker.write_parameters(rule_name, dict(wildcards.items()), outputs)

    return write_parameters


# The user's files.


@cache
def list_shard_files(shard, column):
    paths = list_user_files(study.get_samples(shard), column)
    return tracker.mark_user_files(paths, get_output_patterns("lungs")[0].format(shard=shard))


def get_images(wildcards):
    return list_shard_files(wildcards.shard, "image")


def get_phantoms(wildcards):
    has_phantoms = any(get_phantom_number(sample) is not None for sample in study.get_samples(wildcards.shard))
    return list_outputs("phantom", shard=wildcards.shard) if has_phantoms else []


def get_supplied_masks(wildcards):
    return list_shard_files(wildcards.shard, "mask")


def get_table_file(wildcards):
    return study.list_table_files(study.dependencies[wildcards.key])


def get_local_weights(wildcards):
    weights = study.dependencies[wildcards.key].settings.weights
    return [str(weights)] if weights else []


# Outputs of other rules. The wildcard `key` names a view, features or an artifact by its class and settings.


def list_artifact_outputs(artifacts):
    """Return the outputs of `references`, `fetch_backbone` or `autoencoder_final`, or another study's autoencoder."""
    return [
        (
            str(artifact.trained)
            if getattr(artifact, "trained", None)
            else list_outputs(artifact.stage, key=artifact.key)[0]
        )
        for artifact in artifacts
        if artifact
    ]


def get_artifact(wildcards):
    return list_artifact_outputs([study.dependencies[wildcards.key].get_artifact()])


def get_source_view(wildcards):
    return list_outputs("views", key=study.dependencies[wildcards.key].get_source().key, shard=wildcards.shard)


def list_input_outputs(inputs, rule_names, shard):
    """Return what `rule_names` compute of `inputs`, for one shard or for the whole set "train" or "test"."""
    shards = {"train": study.training_shards, "test": study.test_shards}.get(shard, [shard])
    paths = []
    for value in inputs:
        if value.stage in rule_names:
            is_per_set = value.stage == "feature_tables"
            paths += list_outputs(value.stage, key=value.key, shard=shard.partition("-")[0] if is_per_set else shards)
    return paths


def select_inputs(*rule_names, shard):
    """Return an input function for the outputs of `rule_names` that the job's method declares in `get_inputs`."""

    def get_inputs(wildcards):
        method = study.methods[wildcards.method]
        inputs = method.get_inputs()
        # Augmented copies serve only training. What a method that selects its inputs requires is unknown until then.
        names = inputs if shard == "train" or method.selects_inputs else method.list_required_inputs()
        return list_input_outputs([inputs[name] for name in names], rule_names, shard.format(**wildcards))

    return get_inputs


def list_method_outputs(methods, name):
    """Return each method's "cv", "final" or "test" directory, from the rules for networks or for other methods."""
    return [tracker.mark_output(f"{study.work_directory}/methods/{method}/{name}") for method in methods]


def select_first_stages(split):
    """Return an input function for the "cv" or "test" predictions of the methods that the job's method learns from."""
    return lambda wildcards: list_method_outputs(
        dict.fromkeys(study.methods[wildcards.method].list_first_stages()), split
    )


def get_final_fit(wildcards):
    return list_method_outputs([wildcards.method], "final")


def get_initial_weights(wildcards):
    return list_artifact_outputs([study.methods[wildcards.method].get_initial_weights()])


def get_reference_lungs(wildcards):
    samples = study.list_reference_samples(study.dependencies[wildcards.key])
    return list_outputs("lungs", shard=study.find_shards(samples))


def get_training_crops(wildcards):
    return list_outputs("views", key=study.dependencies[wildcards.key].get_view().key, shard=study.training_shards)


def get_joint_autoencoders(wildcards):
    variants = study.dependencies[wildcards.key].list_joint_settings()
    return list_outputs("autoencoder_joint", key=[variant.key for variant in variants])


def get_side_autoencoders(wildcards):
    key = study.dependencies[wildcards.key].get_side_settings().key
    return list_outputs("autoencoder_side", key=key, side=["right", "left"])


def get_network_outputs(wildcards):
    if wildcards.split == "cv":
        return list_outputs("fit_folds", method=wildcards.method, part=range(len(study.split_network_fits())))
    return list_outputs("apply_network", method=wildcards.method, shard=study.test_shards)


def get_swept_features(wildcards):
    source = study.dependencies[wildcards.key].get_source()
    return list_input_outputs([source], ["features", "encode", "frozen_features", "feature_tables"], "train")


def get_candidate_scores(wildcards):
    keys = [value.key for value in study.methods[wildcards.method].get_inputs().values() if value.stage == "sweep"]
    return list_outputs("sweep", key=keys, part=range(len(study.split_sweep_fits())))


def get_autoencoder_stages(wildcards):
    return [list_outputs(rule_name, **values)[0] for _, rule_name, values in list_autoencoder_stages(study)]
