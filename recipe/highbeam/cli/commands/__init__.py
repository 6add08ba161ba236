"""One module per command, holding a function of the same name.

`highbeam --help` imports them all, so each imports its heavy parts only once it runs.
"""
