"""Sisyphus jobs. Each wraps one library call. Module and class names are part of job hashes: never rename them."""
