"""The `highbeam` command."""
