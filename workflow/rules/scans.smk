# From scans to lung masks, and to the views and features that methods read.
#
# The input `parameters` is a job's settings and labels, from lib/tbpipe/workflow/parameters.py.


rule lungs:
    """Read a shard of scans and masks, segment those without a mask, and compute QC metrics."""
    input:
        images=get_images,  # the sample sheet's `image` column
        masks=get_supplied_masks,  # its `mask` column
        phantoms=get_phantoms,  # of the rule `phantom`, in the demo study
        parameters=track_parameters("lungs"),
    output:
        directory("<work>/lungs/{shard}"),
    log:
        "results/logs/lungs/{shard}.log",
    benchmark:
        "results/benchmarks/lungs/{shard}.tsv"
    priority: 2
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(estimate_shard_mb),
        runtime=scale_by_attempt(estimate_shard_minutes),
    shell:
        call_stage("--phantoms {input.phantoms:q}")


rule check:
    """Look for duplicate scans and flipped headers. It runs before training, and predictions wait for it."""
    input:
        lungs=lambda _: list_outputs("lungs", shard=study.shards),
        parameters=track_parameters("check"),
    output:
        warnings="<work>/checked.txt",
        folds="results/folds.csv",
    log:
        "results/logs/check.log",
    benchmark:
        "results/benchmarks/check.tsv"
    priority: 2
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage("--lungs {input.lungs:q}")


rule references:
    """Extract the slices that the `similar` filter compares with."""
    input:
        lungs=get_reference_lungs,  # of the rule `lungs`: the shards with the listed scans, or with ten training scans
        parameters=track_parameters("references"),
    output:
        "<work>/references/{key}.npz",
    log:
        "results/logs/references/{key}.log",
    benchmark:
        "results/benchmarks/references/{key}.tsv"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(4000),
        runtime=scale_by_attempt(10),
    shell:
        call_stage("--lungs {input.lungs:q}")


rule views:
    """Compute one View for a shard: crops, slices, tiles, projections, or a user's."""
    input:
        lungs=lambda wildcards: list_outputs("lungs", shard=wildcards.shard),  # and so the scans
        references=get_artifact,  # of the rule `references`, for the `similar` filter
        parameters=track_parameters("views"),
    output:
        directory("<work>/views/{key}/{shard}"),
    log:
        "results/logs/views/{key}/{shard}.log",
    benchmark:
        "results/benchmarks/views/{key}/{shard}.tsv"
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(estimate_shard_mb),
        runtime=scale_by_attempt(estimate_shard_minutes),
    shell:
        call_stage("--lungs {input.lungs:q} --references {input.references:q}")


rule features:
    """Run one FeatureExtractor on a shard: the lung measurements, or a user's."""
    input:
        lungs=lambda wildcards: list_outputs("lungs", shard=wildcards.shard),  # and so the scans
        parameters=track_parameters("features"),
    output:
        directory("<work>/features/{key}/{shard}"),
    log:
        "results/logs/features/{key}/{shard}.log",
    benchmark:
        "results/benchmarks/features/{key}/{shard}.tsv"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(estimate_shard_mb),
        runtime=scale_by_attempt(estimate_shard_minutes),
    shell:
        call_stage("--lungs {input.lungs:q}")


rule feature_tables:
    """Validate a user's feature table, or take the metadata, for the training or the test set."""
    input:
        table=get_table_file,  # from the config's `feature_tables`; none for metadata
        parameters=track_parameters("feature_tables"),
    output:
        directory("<work>/feature_tables/{key}/{shard}"),
    log:
        "results/logs/feature_tables/{key}/{shard}.log",
    benchmark:
        "results/benchmarks/feature_tables/{key}/{shard}.tsv"
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(TABLE_MB),
        runtime=scale_by_attempt(TABLE_MINUTES),
    shell:
        call_stage("--table {input.table:q}")
