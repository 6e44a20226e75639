# The synthetic chests of the demo study.
#
# The input `parameters` is a job's settings and labels, from lib/tbpipe/workflow/parameters.py.


rule phantom:
    """Generate a shard's scans and masks in results/phantoms/, and list them."""
    input:
        parameters=track_parameters("phantom"),
    output:
        "<work>/phantoms/{shard}.txt",
    log:
        "results/logs/phantom/{shard}.log",
    benchmark:
        "results/benchmarks/phantom/{shard}.tsv"
    priority: 2
    conda:
        ENVIRONMENT
    resources:
        mem_mb=scale_by_attempt(1000),
        runtime=scale_by_attempt(estimate_shard_minutes),
    shell:
        call_stage()
