"""One file per experiment. `sis manager` runs `main`; `sis manager config/x.py` runs that file's `py`."""

from config import g2p


def main() -> None:
    g2p.py()
