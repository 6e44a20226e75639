"""Quality control of one scan and its lung mask. `docs/qc.md` describes each flag."""
