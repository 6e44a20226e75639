"""Synthetic chest phantoms and the demo cohort."""
