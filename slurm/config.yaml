# snakemake --profile slurm

# Your site. `sinfo --summarize` lists its partitions. Without these lines, Slurm's defaults apply.
default-resources:
  # slurm_account: my-project
  # slurm_partition: cpu
  # gpu_partition: gpu  # for the jobs that ask for a GPU

executor: slurm
jobs: 100 # queued or running at once
cores: 4 # of one job, at most
local-cores: 2 # on the login node, for downloads and for jobs of under a second

# Each retry doubles the job's memory and time, and training goes on where it stopped.
retries: 2
slurm-requeue: true
rerun-incomplete: true
latency-wait: 60

scheduler: greedy
slurm-status-command: squeue # sacct never answers on a cluster without accounting
slurm-init-seconds-before-status-checks: 15
