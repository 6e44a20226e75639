"""Batch processing of a user's files: `tbpipe measure`, `tbpipe predict` and `tbpipe evaluate`."""
