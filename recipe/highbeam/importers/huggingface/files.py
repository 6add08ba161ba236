"""A Hugging Face model's files: found by name or folder, and read without running any code of theirs."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from highbeam.errors import HighbeamError, suggest
from highbeam.files import read_lines

_SETTINGS = ["*config.json", "tokenizer.json", "vocab.json", "merges.txt", "*tokens*.json"]
_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]


class Settings(dict[str, Any]):
    """A JSON file's object, in which a missing key is the file's fault."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            super().__init__(json.loads("\n".join(read_lines(path))))
        except (json.JSONDecodeError, TypeError) as error:
            raise HighbeamError(f"{path}: not a JSON object ({error}).") from None

    def __missing__(self, key: str) -> Any:
        raise HighbeamError(f"{self.path}: has no {key!r}.")


class Weights:
    """Stored arrays, each of which has to find its place in the network."""

    def __init__(self, arrays: Mapping[str, np.ndarray], origin: str) -> None:
        self._arrays, self._origin, self._unused = arrays, origin, set(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise HighbeamError(f"{self._origin}: the weights lack {name!r}. {suggest(name, self._unused)}")
        self._unused.discard(name)
        return self._arrays[name].astype(np.float32, copy=False)

    def get(self, name: str, default: np.ndarray) -> np.ndarray:
        return self[name] if name in self._arrays else default

    def ignore(self, name: str) -> None:
        self._unused.discard(name)

    def check_all_used(self) -> None:
        if self._unused:
            raise HighbeamError(
                f"{self._origin}: its config has no place for {len(self._unused)} of its weights, "
                f"such as {min(self._unused)!r}."
            )


class ModelFiles:
    """`source` is a folder, or a name on the Hub with an optional `@revision`. Weights are fetched last."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.folder = Path(source) if Path(source).is_dir() else self._download(_SETTINGS)
        self.config = Settings(self.folder / "config.json")

    @cached_property
    def generation(self) -> Settings:
        """Older models keep their search settings in the config."""
        path = self.folder / "generation_config.json"
        return Settings(path) if path.exists() else self.config

    @cached_property
    def features(self) -> Mapping[str, Any]:
        path = self.folder / "processor_config.json"
        nested = Settings(path).get("feature_extractor") if path.exists() else None
        return nested or Settings(self.folder / "preprocessor_config.json")

    def weight_files(self) -> list[Path]:
        if not Path(self.source).is_dir():
            self._download(_WEIGHTS, commit=self.folder.name)
        single, index = (self.folder / name for name in _WEIGHTS[:2])
        if single.exists():
            return [single]
        if index.exists():
            return [self.folder / name for name in sorted(set(Settings(index)["weight_map"].values()))]
        raise HighbeamError(
            f"{self.source}: has no model.safetensors. Pickled weights such as pytorch_model.bin are not read: "
            "load the model with transformers and call `save_pretrained`, which writes safetensors."
        )

    def weights(self) -> Weights:
        arrays = {}
        for path in self.weight_files():
            try:
                arrays.update(load_file(path))
            except (OSError, SafetensorError) as error:
                raise HighbeamError(f"{path}: cannot be read as safetensors ({error}).") from None
        return Weights(arrays, self.source)

    def _download(self, patterns: list[str], commit: str | None = None) -> Path:
        from huggingface_hub import snapshot_download

        name, _, revision = self.source.partition("@")
        try:
            return Path(snapshot_download(name, revision=commit or revision or None, allow_patterns=patterns))
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise HighbeamError(
                f"{self.source}: is no file or folder, and cannot be fetched from the Hugging Face Hub: {cause}"
            ) from None
