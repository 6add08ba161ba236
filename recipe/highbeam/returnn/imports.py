"""RETURNN's module names."""


def is_returnn_module(name: str) -> bool:
    return name.partition(".")[0] == "returnn"
