"""The name and version that head each of our stored formats."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines, write_text


@dataclass(frozen=True)
class Format:
    kind: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"highbeam-{self.kind}", "version": self.version}

    def check(self, header: Mapping[str, Any], path: StrPath) -> None:
        """Refuse a file of another kind, or one written by a later release."""
        if header.get("format") != self.header["format"] or "version" not in header:
            raise HighbeamError(f"{path}: not a highbeam {self.kind} file.")
        if header["version"] not in range(1, self.version + 1):
            raise HighbeamError(
                f"{path}: has {self.kind} format version {header['version']}, but this release reads up to "
                f"version {self.version}. Upgrade highbeam."
            )

    def parse(self, text: str, path: StrPath) -> dict[str, Any]:
        """The fields of a JSON object in this format, without the header."""
        fields = _json_object(text)
        self.check(fields, path)
        return {name: value for name, value in fields.items() if name not in self.header}

    def describes(self, path: StrPath) -> bool:
        """Whether a JSON file claims to be of this kind, in any version."""
        return _json_object("\n".join(read_lines(path))).get("format") == self.header["format"]

    def read(self, path: StrPath) -> dict[str, Any]:
        return self.parse("\n".join(read_lines(path)), path)

    def write(self, path: StrPath, fields: Mapping[str, Any]) -> None:
        write_text(path, json.dumps({**self.header, **fields}, ensure_ascii=False, indent=1) + "\n")


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
