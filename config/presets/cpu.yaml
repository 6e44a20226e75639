# A complete run without a GPU: smaller views, frozen backbones and short training.
folds: 5
gpu: false
shared:
  autoencoder:
    crops: {size: 64}
    architectures: [{widths: [16, 32, 32, 64]}]
    patience: 4
    joint_epochs: 24
    side_epochs: 4
  sweep: {draws: 10, slow_draws: 1, trees: [50, 100], boosting_rounds: [10, 25, 50]}
  slices: {count: 16}
  backbone: {frozen: true}
  foundation:
    tiles: {count: 12, shape: [112, 84]}
kinds:
  resnet50:
    backbone: {stages: [2, 3]}
    training: {steps: 300}
  lungnet:
    widths: [16, 32, 32, 48, 48]
    dense: 64
    training: {steps: 500, scans_per_step: 4}
  torch:
    crops: {size: 64}
    tiles: {count: 20, shape: [160, 112]}
    projections: {size: 128}
    training: {steps: 300, scans_per_step: 4}
  semantic:
    learners: {draws: 6, slow_draws: 1, trees: [15, 60]}
  projections:
    projections: {size: 128}
    widths: [16, 32, 32, 32]
    training: {steps: 400, learning_rate: 0.003}
  attention:
    tiles: {count: 20, shape: [160, 112]}
    training: {steps: 300}
  extent:
    patches: {count: 30, shape: [112, 84]}
    training: {steps: 400}
