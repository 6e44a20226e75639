"""Scan reading, lung segmentation, QC and measurements. No module in this package imports torch."""
