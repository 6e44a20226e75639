"""Compute one `FeatureExtractor` for a shard of scans, which works as it does for a view."""

from tbpipe.stages.views import run

__all__ = ["run"]
