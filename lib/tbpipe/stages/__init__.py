"""One entry point per rule, and the fingerprints and records that decide when a job must run again."""
