# The autoencoder's three training stages, and its embeddings.
#
# The input `parameters` is a job's settings and labels, from lib/tbpipe/workflow/parameters.py.


rule autoencoder_joint:
    """Train one architecture on right and left lungs together."""
    input:
        crops=get_training_crops,  # of the rule `views`
        parameters=track_parameters("autoencoder_joint"),
    output:
        directory("<work>/autoencoders/{key}/joint"),
    log:
        "results/logs/autoencoder_joint/{key}.log",
    benchmark:
        "results/benchmarks/autoencoder_joint/{key}.tsv"
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (10 + SCAN_COUNT / 20)),
    shell:
        call_stage("--crops {input.crops:q}")


rule autoencoder_side:
    """Fine-tune the best architecture on one side's lungs."""
    input:
        crops=get_training_crops,  # of the rule `views`
        joint=get_joint_autoencoders,  # of `autoencoder_joint`, one per architecture
        parameters=track_parameters("autoencoder_side"),
    output:
        directory("<work>/autoencoders/{key}/{side}"),
    log:
        "results/logs/autoencoder_side/{key}/{side}.log",
    benchmark:
        "results/benchmarks/autoencoder_side/{key}/{side}.tsv"
    wildcard_constraints:
        side="right|left",
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (5 + SCAN_COUNT / 60)),
    shell:
        call_stage("--crops {input.crops:q} --joint {input.joint:q}")


rule autoencoder_final:
    """Fine-tune both sides on all training scans, without augmentation."""
    input:
        crops=get_training_crops,  # of the rule `views`
        sides=get_side_autoencoders,  # of `autoencoder_side`
        parameters=track_parameters("autoencoder_final"),
    output:
        directory("<work>/autoencoders/{key}/final"),
    log:
        "results/logs/autoencoder_final/{key}.log",
    benchmark:
        "results/benchmarks/autoencoder_final/{key}.tsv"
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(PRESET_FACTOR * (5 + SCAN_COUNT / 200)),
    shell:
        call_stage("--crops {input.crops:q} --sides {input.sides:q}")


rule encode:
    """Compute the embeddings of a shard."""
    input:
        crops=get_source_view,  # of the rule `views`
        autoencoder=get_artifact,  # of `autoencoder_final`, or the config's `autoencoder.trained`
        parameters=track_parameters("encode"),
    output:
        directory("<work>/embeddings/{key}/{shard}"),
    log:
        "results/logs/encode/{key}/{shard}.log",
    benchmark:
        "results/benchmarks/encode/{key}/{shard}.tsv"
    conda:
        ENVIRONMENT
    threads: NETWORK_THREADS
    resources:
        **GPU,
        mem_mb=scale_by_attempt(NETWORK_MB),
        runtime=scale_by_attempt(10),
    shell:
        call_stage("--crops {input.crops:q} --autoencoder {input.autoencoder:q}")
