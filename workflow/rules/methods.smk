# The methods that run on a CPU: sweep, sklearn, lstm, semantic, ensemble, and users' without `uses_gpu`.
#
# The input `parameters` is a job's settings and labels, from lib/tbpipe/workflow/parameters.py.


rule sweep:
    """Score every candidate on one source of features, in some of the cross-validation fits."""
    input:
        features=get_swept_features,  # of the rule `features`, `encode`, `frozen_features` or `feature_tables`
        parameters=track_parameters("sweep"),
    output:
        directory("<work>/sweeps/{key}/{part}"),
    log:
        "results/logs/sweep/{key}/{part}.log",
    benchmark:
        "results/benchmarks/sweep/{key}/{part}.tsv"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (20 + SCAN_COUNT / 10)),
    shell:
        call_stage("--features {input.features:q}")


rule fit_method:
    """Cross-validate a method, and fit it on all training scans."""
    input:
        views=select_inputs("views", "frozen_features", shard="train"),
        features=select_inputs("features", "encode", "feature_tables", shard="train"),
        scores=get_candidate_scores,  # of `sweep`
        first_stages=select_first_stages("cv"),  # of `pool` or `fit_method`
        parameters=track_parameters("fit_method"),
    output:
        cv=directory("<work>/methods/{method}/cv"),
        final=directory("<work>/methods/{method}/final"),
    log:
        "results/logs/fit_method/{method}.log",
    benchmark:
        "results/benchmarks/fit_method/{method}.tsv"
    wildcard_constraints:
        method=OTHER_METHODS,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (20 + SCAN_COUNT / 50)),
    shell:
        call_stage("--data {input.views:q} {input.features:q} {input.scores:q} {input.first_stages:q}")


rule apply_method:
    """Apply the saved method to all test scans."""
    input:
        final=get_final_fit,  # of `fit_method`
        views=select_inputs("views", "frozen_features", shard="test"),
        features=select_inputs("features", "encode", "feature_tables", shard="test"),
        first_stages=select_first_stages("test"),  # of `pool` or `apply_method`
        parameters=track_parameters("apply_method"),
    output:
        directory("<work>/methods/{method}/test"),
    log:
        "results/logs/apply_method/{method}.log",
    benchmark:
        "results/benchmarks/apply_method/{method}.tsv"
    wildcard_constraints:
        method=OTHER_METHODS,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage("--final {input.final:q} --data {input.views:q} {input.features:q} {input.first_stages:q}")


rule importance:
    """Refit a tabular method without each fold, and permute its features in that fold. Only the report reads this."""
    input:
        features=select_inputs("features", "encode", "frozen_features", "feature_tables", shard="train"),
        scores=get_candidate_scores,  # of `sweep`
        parameters=track_parameters("importance"),
    output:
        "<work>/methods/{method}/importance.json",
    log:
        "results/logs/importance/{method}.log",
    benchmark:
        "results/benchmarks/importance/{method}.tsv"
    wildcard_constraints:
        method=OTHER_METHODS,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (20 + SCAN_COUNT / 50)),
    shell:
        call_stage("--data {input.features:q} {input.scores:q}")
