"""The server beside its peers. ``scripts/benchmark-serving`` runs it."""
