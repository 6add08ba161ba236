"""The subcommands of `sis`: each module has one function of its own name, which returns the exit status."""
