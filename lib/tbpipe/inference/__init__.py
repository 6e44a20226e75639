"""The saved model: its directory, manifest and card, and predicting one scan with it."""
