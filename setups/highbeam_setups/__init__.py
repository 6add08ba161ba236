"""Reusable experiment parts: network builders, corpora and pipelines."""
