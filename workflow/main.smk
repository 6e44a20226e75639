# The workflow that every study's Snakefile includes. docs/workflow.md shows its rules as a graph.


include: "rules/common.smk"
include: "rules/scans.smk"
include: "rules/autoencoder.smk"
include: "rules/networks.smk"
include: "rules/methods.smk"
include: "rules/results.smk"


if any(get_phantom_number(sample) is not None for sample in SAMPLES.values()):

    include: "rules/demo.smk"


onsuccess:
    print(format_results(rules.check.output.warnings, rules.leaderboard.output[0], rules.report.output.page), end="")


onerror:
    logger.error(format_failures())
