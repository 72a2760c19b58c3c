"""Batch jobs beside their peers: ``scripts/benchmark-jobs``."""
