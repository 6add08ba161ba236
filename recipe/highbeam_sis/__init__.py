"""A small Sisyphus-compatible manager."""
