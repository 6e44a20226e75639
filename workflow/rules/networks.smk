# The methods that may use a GPU: resnet50, lungnet, projections, attention, extent, torch, and users' with `uses_gpu`.
#
# The input `parameters` is a job's settings and labels, from lib/tbpipe/workflow/parameters.py.


rule fetch_backbone:
    """Get pretrained weights, on the login node because compute nodes often have no network."""
    input:
        weights=get_local_weights,  # the config's `backbone.weights`; without it they are downloaded
        parameters=track_parameters("fetch_backbone"),
    output:
        "<work>/backbones/{key}.safetensors",
    log:
        "results/logs/fetch_backbone/{key}.log",
    benchmark:
        "results/benchmarks/fetch_backbone/{key}.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(2000),
        runtime=scale_by_attempt(30),
    shell:
        call_stage()


rule frozen_features:
    """Apply a frozen backbone to a shard, once for all fits."""
    input:
        views=get_source_view,  # of the rule `views`
        backbone=get_artifact,  # of `fetch_backbone`
        parameters=track_parameters("frozen_features"),
    output:
        directory("<work>/frozen_features/{key}/{shard}"),
    log:
        "results/logs/frozen_features/{key}/{shard}.log",
    benchmark:
        "results/benchmarks/frozen_features/{key}/{shard}.tsv"
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(20),
    shell:
        call_stage("--views {input.views:q} --backbone {input.backbone:q}")


rule fit_folds:
    """Train some of a network's cross-validation fits."""
    input:
        views=select_inputs("views", "frozen_features", shard="train"),
        features=select_inputs("features", "encode", "feature_tables", shard="train"),
        backbone=get_initial_weights,  # of `fetch_backbone`, unless the backbone is frozen
        parameters=track_parameters("fit_folds"),
    output:
        directory("<work>/methods/{method}/folds/{part}"),
    log:
        "results/logs/fit_folds/{method}/{part}.log",
    benchmark:
        "results/benchmarks/fit_folds/{method}/{part}.tsv"
    wildcard_constraints:
        method=NETWORKS,
    priority: 1  # the longest jobs, which would otherwise end the run on one core
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (45 + SCAN_COUNT / 50)),
    shell:
        call_stage("--data {input.views:q} {input.features:q} --backbone {input.backbone:q}")


rule fit_final:
    """Train a network on all training scans."""
    input:
        views=select_inputs("views", "frozen_features", shard="train"),
        features=select_inputs("features", "encode", "feature_tables", shard="train"),
        backbone=get_initial_weights,  # of `fetch_backbone`, unless the backbone is frozen
        parameters=track_parameters("fit_final"),
    output:
        directory("<work>/methods/{method}/final"),
    log:
        "results/logs/fit_final/{method}.log",
    benchmark:
        "results/benchmarks/fit_final/{method}.tsv"
    wildcard_constraints:
        method=NETWORKS,
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (45 + SCAN_COUNT / 50)),
    shell:
        call_stage("--data {input.views:q} {input.features:q} --backbone {input.backbone:q}")


rule apply_network:
    """Apply the saved network to a shard of test scans."""
    input:
        final=get_final_fit,  # of `fit_final`
        views=select_inputs("views", "frozen_features", shard="{shard}"),
        features=select_inputs("features", "encode", "feature_tables", shard="{shard}"),
        parameters=track_parameters("apply_network"),
    output:
        directory("<work>/methods/{method}/outputs/{shard}"),
    log:
        "results/logs/apply_network/{method}/{shard}.log",
    benchmark:
        "results/benchmarks/apply_network/{method}/{shard}.tsv"
    wildcard_constraints:
        method=NETWORKS,
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(20),
    shell:
        call_stage("--final {input.final:q} --data {input.views:q} {input.features:q}")


rule pool:
    """Gather a network's outputs, and pool them into each scan's probabilities."""
    input:
        outputs=get_network_outputs,  # of `fit_folds` for "cv", and of `apply_network` for "test"
        parameters=track_parameters("pool"),
    output:
        directory("<work>/methods/{method}/{split}"),
    log:
        "results/logs/pool/{method}/{split}.log",
    benchmark:
        "results/benchmarks/pool/{method}/{split}.tsv"
    wildcard_constraints:
        method=NETWORKS,
        split="cv|test",
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage("--outputs {input.outputs:q}")
