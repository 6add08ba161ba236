"""Files that jobs hand to each other."""

import ast
import gzip
import math
import os
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from highbeam.errors import HighbeamError
from highbeam.files import atomic_path, write_text
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.delayed_ops import DelayedBase
from highbeam_sis.core.hash import sis_hash_helper

if TYPE_CHECKING:
    from highbeam_sis.core.job import Job


class VariableNotSet(HighbeamError):
    pass


class NoBackup:
    """Stands for the backup of a Variable that has none."""


class AbstractPath(DelayedBase):
    cacheing_enabled = False  # true in a worker; the spelling is upstream's

    def __init__(
        self,
        path: str,
        creator: "Job | None" = None,
        cached: bool = False,
        hash_overwrite: str | tuple[Any, str] | None = None,
        tags: set[str] | None = None,
        available: Callable[[Any], bool] | None = None,
    ) -> None:
        if not isinstance(path, str):
            raise HighbeamError(f"{type(self).__name__} takes a file name as str, not {type(path).__name__}: {path!r}")
        self.path = path
        self.creator = creator
        self.cached = cached
        self.hash_overwrite = hash_overwrite
        self._tags = tags
        self._available = available

    @property
    def hash_overwrite(self) -> Any:
        """The creator and path that hashes see in place of the real ones, or None."""
        return self._hash_overwrite

    @hash_overwrite.setter
    def hash_overwrite(self, value: str | tuple[Any, str] | None) -> None:
        self._hash_overwrite = (None, value) if isinstance(value, str) else value

    @property
    def tags(self) -> set[str]:
        return self._tags or (self.creator.tags if self.creator else set())

    def keep_value(self, value: int) -> None:
        if self.creator:
            self.creator.keep_value(value)

    def available(self) -> bool:
        if self._available:
            return self._available(self)
        return self.creator.path_available(self) if self.creator else os.path.exists(self.get_path())

    def rel_path(self) -> str:
        return f"{self.creator._sis_path('output')}/{self.path}" if self.creator else self.path

    def get_path(self) -> str:
        path = self.rel_path()
        return path if path.startswith("/") else f"{gs.BASE_DIR}/{path}"

    def get_cached_path(self) -> str:
        return gs.file_caching(self.get_path()) if self.cached and self.cacheing_enabled else self.get_path()

    def is_set(self) -> bool:
        return os.path.exists(self.get_path())

    def copy(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__)
        return duplicate

    def _sis_hash(self) -> bytes:
        creator, path = self._hash_overwrite or (self.creator, self.path)
        if creator and not isinstance(creator, str):
            creator = f"{creator._sis_id()}/output"
        return b"(Path, %b)" % sis_hash_helper((creator, path))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        # Without the creator, pickling one job does not pickle the whole graph.
        return vars(self) if gs.INCLUDE_CREATOR_STATE else {**vars(self), "path": self.get_path(), "creator": None}

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self.creator is other.creator and self.path == other.path

    def __hash__(self) -> int:
        return hash((self.__dict__.get("creator"), self.__dict__.get("path")))

    def __lt__(self, other: "AbstractPath") -> bool:
        return self._order() < other._order()

    def _order(self) -> str:
        return f"{self.creator and self.creator._sis_id()} {self.path}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.get_path()}>"


class Path(AbstractPath):
    """A file or directory: an output of `creator`, or without one an input that must exist already."""

    def get(self) -> str:
        return self.get_path()

    def copy_append(self, suffix: str) -> Self:
        extended = self.copy()
        extended.path += suffix
        if self.hash_overwrite:
            creator, path = self.hash_overwrite
            extended.hash_overwrite = (creator, path + suffix)
        return extended

    def join_right(self, other: str) -> Self:
        return self.copy_append(f"/{other}")

    def estimate_text_size(self) -> int:
        """The file's size in bytes, roughly as it would be unpacked."""
        with open(self.get_path(), "rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        return int(os.path.getsize(self.get_path()) * (3.5 if is_packed else 1))

    def __fspath__(self) -> str:
        return self.get_cached_path()

    def __str__(self) -> str:
        return self.get_cached_path()


class Variable(AbstractPath):
    """A Python value kept in a file: a literal, or anything with `pickle=True`."""

    def __init__(self, path: str, creator: "Job | None" = None, pickle: bool = False, backup: Any = NoBackup) -> None:
        super().__init__(path, creator)
        self.pickle = pickle
        self.backup = backup

    def set(self, value: Any) -> None:
        if self.pickle:
            with atomic_path(self.get_path()) as draft:
                draft.write_bytes(gzip.compress(pickle.dumps(value)))
        else:
            write_text(self.get_path(), f"{value!r}\n")

    def get(self) -> Any:
        if not self.is_set():
            if self.backup is NoBackup:
                raise VariableNotSet(f"The variable {self.get_path()} has not been set yet.")
            return self.backup
        with open(self.get_path(), "rb") as file:
            content = file.read()
        if self.pickle:
            return pickle.loads(gzip.decompress(content))
        try:
            return ast.literal_eval(_SpecialFloats().visit(ast.parse(content.strip(), mode="eval")))
        except (ValueError, SyntaxError):
            raise HighbeamError(
                f"{self.get_path()} holds {content[:60].decode(errors='replace')!r}, which is no Python literal. "
                "Set plain values (float(x) for a NumPy number), or use output_var(..., pickle=True)."
            ) from None

    def __str__(self) -> str:
        return str(self.get())


class _SpecialFloats(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return {"nan": ast.Constant(math.nan), "inf": ast.Constant(math.inf)}.get(node.id, node)
