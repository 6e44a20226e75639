"""Nested cross-validation, feature encoding, hyper-parameter search, selection and calibration."""
