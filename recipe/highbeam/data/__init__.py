"""Corpora, vocabularies, audio features and datasets. Nothing here imports TensorFlow."""
