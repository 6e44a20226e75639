from tbpipe.study.shipped import WORKFLOW


configfile: "config/config.yaml"


include: WORKFLOW


rule all:
    input:
        RESULTS,
