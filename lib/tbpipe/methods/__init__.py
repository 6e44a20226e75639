"""The `Method` interface, the registry of kinds, and one package per kind."""
