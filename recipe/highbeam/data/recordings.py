"""A dataset that decodes audio and computes features as they are asked for, with no HDF file in between."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from highbeam.data.corpus import Utterance
from highbeam.data.front_end import AudioFrontEnd
from highbeam.data.hdf import INPUT_KEY
from highbeam.data.prepare import TARGET_KEY
from highbeam.errors import HighbeamError
from highbeam.progress import progress_bar


class RecordingsDataset:
    """`data` if there is a front end, and `classes` if there is a function that encodes the text."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        front_end: AudioFrontEnd | None,
        encode: Callable[[str], Sequence[int]] | None,
    ) -> None:
        self._utterances = utterances
        self._front_end = front_end
        self._encode = encode
        self.ids = [utterance.id for utterance in utterances]
        self.keys = tuple(key for key, maker in ((INPUT_KEY, front_end), (TARGET_KEY, encode)) if maker is not None)

    def __len__(self) -> int:
        return len(self._utterances)

    def lengths(self, key: str) -> np.ndarray:
        return self._lengths[key]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        utterance = self._utterances[index]
        arrays = {} if self._front_end is None else {INPUT_KEY: self._front_end(utterance)}
        return arrays | self._targets(utterance)

    @cached_property
    def _lengths(self) -> dict[str, np.ndarray]:
        """This opens every recording, so a missing or broken one is named before training starts."""
        lengths = {key: np.zeros(len(self), np.int32) for key in self.keys}
        with progress_bar("Reading lengths", len(self)) as bar:
            for index, utterance in enumerate(self._utterances):
                if self._front_end is not None:
                    lengths[INPUT_KEY][index] = self._front_end.length(utterance)
                for key, labels in self._targets(utterance).items():
                    lengths[key][index] = len(labels)
                bar.update()
        return lengths

    def _targets(self, utterance: Utterance) -> dict[str, np.ndarray]:
        try:
            return {} if self._encode is None else {TARGET_KEY: np.array(self._encode(utterance.text), np.int32)}
        except HighbeamError as error:
            raise HighbeamError(f"Utterance {utterance.id!r}: {error}") from None
