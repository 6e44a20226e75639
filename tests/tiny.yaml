# Settings that make every method small enough for a test. The backbone's random weights are written by the test.
preset: quick
report: {bootstrap: 100}
shared:
  autoencoder:
    crops: {size: 16}
    architectures: [{widths: [4, 4], code_size: 12}]
    joint_epochs: 2
    side_epochs: 1
  pca_components: [2]
  sweep: {draws: 2, trees: [2, 3], boosting_rounds: [2, 3]}
  learners: {draws: 1, trees: [2]}
  slices: {count: 3, size: 32, comparison_size: 24}
  tiles: {count: 3, shape: [48, 32]}
  patches: {count: 3, shape: [32, 24]}
  projections: {size: 32}
  backbone: {name: test_resnet, weights: backbone.safetensors, stages: [1, 2], frozen: true}
  foundation:
    tiles: {count: 2, shape: [32, 24]}
    backbone: {name: test_resnet, weights: backbone.safetensors, stages: [0]}
  widths: [4, 4, 4, 4, 4]
  dense: 8
  hidden: 8
  training: {steps: 4, scans_per_step: 4}
