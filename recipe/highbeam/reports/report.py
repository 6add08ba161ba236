"""One experiment's results in every format."""

from collections.abc import Sequence

from highbeam.errors import HighbeamError, suggest
from highbeam.reports.page import as_html
from highbeam.reports.rows import SUFFIXES, Row
from highbeam.reports.table import Table
from highbeam.reports.text_formats import as_csv, as_latex, as_markdown


class Report:
    """Reads the rows' score files once, and renders each format at most once."""

    def __init__(self, title: str, rows: Sequence[Row]) -> None:
        if not rows:
            raise HighbeamError(f"The report {title!r} has no rows.")
        self.title = title
        self.table = Table(rows)
        self._rendered: dict[str, str] = {}

    def render(self, suffix: str) -> str:
        if suffix not in self._rendered:
            match suffix:
                case "csv":
                    text = as_csv(self.table)
                case "md":
                    text = as_markdown(self.title, self.table)
                case "tex":
                    text = as_latex(self.table)
                case "html":
                    text = as_html(self.title, self.table)
                case _:
                    raise HighbeamError(f"Unknown report format {suffix!r}. {suggest(suffix, SUFFIXES)}")
            self._rendered[suffix] = text
        return self._rendered[suffix]
