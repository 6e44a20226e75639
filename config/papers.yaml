# The submitted runs of both ImageCLEF 2019 papers, with the papers' own settings. In a study with the 2019 targets:
#
#   snakemake --cores 8 --configfile config/papers.yaml
#
# They join the methods that config.yaml lists, on the leaderboard and in the saved model. The ensemble of config.yaml
# includes them only if its `members` names them. Sizes and budgets that the papers do not give follow the preset, and
# plan.yaml if the scans are coarser than that. Scores are estimated as for every other method.

methods:
  # Kazlouski (team UIIP): one run for both subtasks.
  uiip:
    kind: sweep
    features: [codes, metadata]
    autoencoder:
      crops: {split: midline, window_hu: null}
    selection: {tolerance: 0.03, fewer_neighbours_are_simpler: true}

  # Team FSEI, severity: whole slices in one window, no masks, no augmentation, every slice labelled as its scan.
  fsei_svr_resnet50:
    kind: resnet50
    targets: [severity]
    slices: &middle_50
      filter: middle
      count: 50
      field_mm: null
      channels: [{}, {}, {}]
    <<: &as_published
      supervision: slice
      slices_per_step: 8
      augmentation: {probability: 0}
    scan_score: majority
  fsei_svr_lungnet:
    kind: lungnet
    targets: [severity]
    slices: &similar_10 {<<: *middle_50, filter: similar, count: 10}
    <<: *as_published
    scan_score: majority
  # Not submitted itself: it feeds the LSTM.
  fsei_svr_lungnet_middle:
    kind: lungnet
    targets: [severity]
    slices: *middle_50
    <<: *as_published
    scan_score: majority
  fsei_svr_lstm:
    kind: lstm
    targets: [severity]
    network: fsei_svr_lungnet_middle

  # Team FSEI, findings.
  fsei_ctr_lungnet_similar:
    kind: lungnet
    targets: &findings [left_affected, right_affected, calcification, caverns, pleurisy, capacity_decrease]
    slices: *similar_10
    <<: *as_published
    scan_score: mean
  fsei_ctr_lungnet_middle:
    kind: lungnet
    targets: *findings
    slices: *middle_50
    <<: *as_published
    scan_score: mean
  # Not submitted itself: it feeds the SVM.
  fsei_ctr_resnet50:
    kind: resnet50
    targets: *findings
    slices: *similar_10
    <<: *as_published
    scan_score: mean
  fsei_ctr_semantic:
    kind: semantic
    targets: *findings
    network: fsei_ctr_resnet50
    sort_slices: false
    learners: {classifiers: [svm]}
    selection: {most: 1}
