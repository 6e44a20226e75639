"""The definition of a study: its config, sample sheet, targets, folds and result paths."""
