"""The `tbpipe` command."""
