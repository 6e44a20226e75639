"""Import a user's scans and label table as a study."""
