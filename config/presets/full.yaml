# The papers' sizes, for GPUs. They are the defaults of every setting.
folds: 5
gpu: true
