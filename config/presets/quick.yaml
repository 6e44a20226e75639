# A first look, in minutes.
folds: 3
gpu: false
shared:
  autoencoder:
    crops: {size: 32}
    architectures: [{widths: [16, 32, 32], code_size: 64}]
    patience: 3
    joint_epochs: 10
    side_epochs: 2
    final_epochs: 1
  pca_components: [3, 10]
  sweep: {draws: 4, slow_draws: 1, trees: [15, 30], boosting_rounds: [8, 16]}
  slices: {count: 8, size: 96}
  backbone: {frozen: true}
  foundation:
    tiles: {count: 6, shape: [84, 56]}
kinds:
  resnet50:
    backbone: {stages: [1, 2]}
    training: {steps: 100}
  lungnet:
    widths: [16, 16, 32, 32, 32]
    dense: 32
    training: {steps: 150, scans_per_step: 4}
  torch:
    crops: {size: 32}
    tiles: {count: 8, shape: [96, 64]}
    projections: {size: 64}
    training: {steps: 100, scans_per_step: 4}
  lstm:
    training: {steps: 75}
  semantic:
    learners: {draws: 2, slow_draws: 1, trees: [5, 20]}
  projections:
    projections: {size: 64}
    widths: [16, 16, 32]
    training: {steps: 100, learning_rate: 0.005}
  attention:
    tiles: {count: 8, shape: [96, 64]}
    backbone: {stages: [1, 2]}
    training: {steps: 75, scans_per_step: 4}
  extent:
    patches: {count: 10, shape: [64, 48]}
    training: {steps: 150, scans_per_step: 8}
