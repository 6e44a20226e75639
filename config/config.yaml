# The demo study: synthetic chests that the workflow generates. README.md beside this file explains every setting.
format: 1
preset: quick
seed: 0

targets:
  severity: {column: severity, kind: ordinal, classes: [1, 2, 3, 4, 5], positive: [1, 2, 3]}
  left_affected: {column: left_affected, side: left, finding: affected}
  right_affected: {column: right_affected, side: right, finding: affected}
  calcification: {column: calcification}
  caverns: {column: caverns}
  pleurisy: {column: pleurisy}
  capacity_decrease: {column: capacity_decrease}

metadata:
  age: numeric
  sex: categorical
  smoker: numeric
  relapse: numeric

methods:
  metadata: {kind: sweep, features: [metadata]}
  autoencoder: {kind: sweep, features: [codes]}
  autoencoder_metadata: {kind: sweep, features: [codes, metadata]}
  resnet50: {kind: resnet50}
  lungnet: {kind: lungnet}
  lstm: {kind: lstm, network: lungnet}
  semantic: {kind: semantic, network: resnet50}
  measurements: {kind: sweep, features: [measurements]}
  projections: {kind: projections}
  attention: {kind: attention}
  extent: {kind: extent}
  ensemble: {kind: ensemble}
