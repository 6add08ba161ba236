"""Everything that exists only for RETURNN's files: its config conventions, callbacks, checkpoints and datasets."""
