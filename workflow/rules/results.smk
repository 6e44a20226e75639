# The files that users read.
#
# A method's "cv" and "test" predictions come from `pool` for a network, and otherwise from `fit_method` and
# `apply_method`. Its "final" fit comes from `fit_final` or `fit_method`.
#
# The input `parameters` is a job's settings and labels, from lib/tbpipe/workflow/parameters.py.

from tbpipe.workflow.description import list_tabular_methods


rule predictions:
    """Write a method's probabilities: out-of-fold for training scans, and from the final fit for test scans."""
    input:
        cv=lambda wildcards: list_method_outputs([wildcards.method], "cv"),
        test=lambda wildcards: list_method_outputs([wildcards.method], "test") if study.test else [],
        checked=lambda _: list_outputs("check"),
        parameters=track_parameters("predictions"),
    output:
        "results/predictions/{method}.csv",
    log:
        "results/logs/predictions/{method}.log",
    benchmark:
        "results/benchmarks/predictions/{method}.tsv"
    wildcard_constraints:
        method=ALL_METHODS,
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(500),
        runtime=scale_by_attempt(5),
    shell:
        call_stage("--cv {input.cv:q} --test {input.test:q}")


rule submission:
    """Write a method's test predictions in the formats of ImageCLEF 2019."""
    input:
        test=lambda wildcards: list_method_outputs([wildcards.method], "test"),
        checked=lambda _: list_outputs("check"),
        parameters=track_parameters("submission"),
    output:
        directory("results/submission/{method}"),
    log:
        "results/logs/submission/{method}.log",
    benchmark:
        "results/benchmarks/submission/{method}.tsv"
    wildcard_constraints:
        method=ALL_METHODS,
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(500),
        runtime=scale_by_attempt(5),
    shell:
        call_stage("--test {input.test:q}")


rule measurement_table:
    """Write all scans' measurements and QC flags."""
    input:
        measurements=lambda _: list_outputs("features", key=study.measurement_keys, shard=study.shards),
        lungs=lambda _: list_outputs("lungs", shard=study.shards),
        parameters=track_parameters("measurement_table"),
    output:
        "results/measurements.csv",
    log:
        "results/logs/measurement_table.log",
    benchmark:
        "results/benchmarks/measurement_table.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(500),
        runtime=scale_by_attempt(5),
    shell:
        call_stage("--measurements {input.measurements:q} --lungs {input.lungs:q}")


rule leaderboard:
    """Score every method, with intervals."""
    input:
        predictions=lambda _: list_outputs("predictions", method=list(study.methods)),
        cv=lambda _: list_method_outputs(study.methods, "cv"),
        parameters=track_parameters("leaderboard"),
    output:
        report("results/leaderboard.csv", category="Comparison"),
    log:
        "results/logs/leaderboard.log",
    benchmark:
        "results/benchmarks/leaderboard.tsv"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage("--predictions {input.predictions:q} --cv {input.cv:q}")


rule report:
    """Compare the methods on one page, and write each figure and table as a file."""
    input:
        predictions=lambda _: list_outputs("predictions", method=list(study.methods)),
        cv=lambda _: list_method_outputs(study.methods, "cv"),
        final=lambda _: list_method_outputs(study.methods, "final"),
        test=lambda _: list_method_outputs(study.methods, "test") if study.test else [],
        lungs=lambda _: list_outputs("lungs", shard=study.shards),
        autoencoder_stages=get_autoencoder_stages,  # of the three `autoencoder_` rules, for their curves
        embeddings=lambda _: list_outputs("encode", key=[*list_shown_embeddings(study)], shard=study.training_shards[0]),
        importances=lambda _: list_outputs("importance", method=list_tabular_methods(study)),
        parameters=track_parameters("report"),
    output:
        page=report("results/report.html", category="Comparison"),
        files=report(
            directory("results/report"),
            patterns=["{name}.svg", "{name}.csv"],
            category="Figures and tables",
            labels={"name": "{name}"},
        ),
    log:
        "results/logs/report.log",
    benchmark:
        "results/benchmarks/report.tsv"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage()
        + (
            "--predictions {input.predictions:q} --cv {input.cv:q} --final {input.final:q} --test {input.test:q} "
            "--lungs {input.lungs:q} --autoencoder_stages {input.autoencoder_stages:q} "
            "--embeddings {input.embeddings:q} --importances {input.importances:q}"
        )


rule model:
    """Gather every method's final fit, with a manifest, checksums and a model card."""
    input:
        final=lambda _: list_method_outputs(study.methods, "final"),
        # Of `autoencoder_final`, `fetch_backbone` for frozen backbones, and `references`.
        artifacts=lambda _: list_artifact_outputs(study.list_model_artifacts()),
        lungs=lambda _: list_outputs("lungs", shard=study.training_shards),
        measurements=lambda _: list_outputs("features", key=study.measurement_keys, shard=study.training_shards),
        leaderboard=lambda _: list_outputs("leaderboard"),
        parameters=track_parameters("model"),
    output:
        directory("results/model"),
    log:
        "results/logs/model.log",
    benchmark:
        "results/benchmarks/model.tsv"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage()
        + (
            "--final {input.final:q} --artifacts {input.artifacts:q} --lungs {input.lungs:q} "
            "--measurements {input.measurements:q} --leaderboard {input.leaderboard:q}"
        )
