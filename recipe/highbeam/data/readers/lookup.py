"""A table for joining a corpus's files by id, kept on disk so that memory does not grow with the corpus."""

import sqlite3
import weakref
from collections.abc import Iterable

from highbeam.errors import HighbeamError
from highbeam.files import StrPath


class Lookup:
    """The `(line number, key, value)` entries of the file `origin`. A repeated key is an error."""

    def __init__(self, origin: StrPath, entries: Iterable[tuple[int, str, str]]) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # a temporary file
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE TABLE entries (line INTEGER PRIMARY KEY, key TEXT UNIQUE, value TEXT)")
        for entry in entries:
            try:
                self._database.execute("INSERT INTO entries VALUES (?, ?, ?)", entry)
            except sqlite3.IntegrityError:
                raise HighbeamError(f"{origin}, line {entry[0]}: {entry[1]!r} occurs a second time.") from None

    def find(self, key: str) -> tuple[int, str] | None:
        """The line number and the value."""
        return self._database.execute("SELECT line, value FROM entries WHERE key = ?", (key,)).fetchone()

    def pop(self, key: str) -> str | None:
        found = self.find(key)
        if found is None:
            return None
        self._database.execute("DELETE FROM entries WHERE line = ?", found[:1])
        return found[1]

    def first_left(self) -> tuple[int, str] | None:
        """The line number and the key of the first entry that was not popped."""
        return self._database.execute("SELECT line, key FROM entries ORDER BY line LIMIT 1").fetchone()
