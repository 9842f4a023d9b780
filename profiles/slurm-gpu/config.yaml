# Site settings go under `cluster:` in config/config.yaml. GPUs, memory and time come from the rules.
executor: slurm
jobs: 100
retries: 2  # with twice the memory or time if that ran out; a fit resumes from its checkpoint
keep-going: true
rerun-incomplete: true
latency-wait: 60
slurm-requeue: true
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
