"""Feature extractors: metadata, measurements, embeddings and users' tables."""
