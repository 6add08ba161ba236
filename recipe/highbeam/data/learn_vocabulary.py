"""Making a vocabulary from training text, or from the files of subword-nmt or SentencePiece."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Mapping

import sentencepiece

from highbeam.data.bpe import CONTINUED, Merges, learn_codes
from highbeam.data.settings import Units
from highbeam.data.vocabulary import END, UNKNOWN, BytePairs, Characters, SentencePieces, Vocabulary, Words
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines

_SENTENCEPIECE_SAMPLE = 2_000_000  # sentences; its trainer holds them in memory


def learn_vocabulary(texts: Iterable[str], units: Units) -> Vocabulary:
    """Label 0 is the end label and label 1 the unknown label."""
    if units.kind.startswith("sentencepiece"):
        return _learn_sentence_pieces(texts, units)
    words = _count_words(texts)
    if units.kind == "bpe":
        return _byte_pairs(words, learn_codes(words, units.size or 0))
    if units.kind == "words":
        return Words(_labels(words, units))
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for character in word:
            characters[character] += count
    if words.gaps:
        characters[" "] = words.gaps
    return Characters(_labels(characters, units))


def vocabulary_from_codes(codes_path: StrPath, texts: Iterable[str]) -> Vocabulary:
    """The pieces that an existing subword-nmt codes file makes of `texts`."""
    codes = list(read_lines(codes_path))
    words = _count_words(texts)
    try:
        return _byte_pairs(words, codes)
    except HighbeamError as error:
        raise HighbeamError(f"{codes_path}, {error}") from None


def vocabulary_from_sentencepiece(model_path: StrPath) -> Vocabulary:
    """The pieces of an existing model, renumbered so that the end label is 0."""
    return _sentence_pieces(read_sentencepiece(model_path))


def read_sentencepiece(path: StrPath) -> sentencepiece.SentencePieceProcessor:
    try:
        return sentencepiece.SentencePieceProcessor(model_file=os.fspath(path))
    except (OSError, RuntimeError) as error:
        raise HighbeamError(f"{path}: cannot be read as a SentencePiece model ({error}).") from None


class _WordCounts(Counter[str]):
    gaps = 0  # between the words of one text


def _count_words(texts: Iterable[str]) -> _WordCounts:
    counts = _WordCounts()
    for text in texts:
        words = text.split()
        for word in words:
            counts[word] = counts.get(word, 0) + 1
        counts.gaps += max(len(words) - 1, 0)
    if not counts:
        raise HighbeamError("There is no text to build a vocabulary from.")
    return counts


def _labels(counts: Mapping[str, int], units: Units) -> list[str]:
    """The special labels, then the others from the most frequent down."""
    kept = [label for label, count in counts.items() if count >= units.min_count and label not in (END, UNKNOWN)]
    return [END, UNKNOWN, *sorted(kept, key=lambda label: (-counts[label], label))][: units.size]


def _byte_pairs(words: Mapping[str, int], codes: list[str]) -> Vocabulary:
    merges = Merges(codes)
    pieces: Counter[str] = Counter()
    for word, count in words.items():
        for piece in merges.split(word):
            pieces[piece] += count
    # With every character in both forms, any new word over the same alphabet can be spelled.
    for character in set().union(*words):
        pieces.update({character: 1, character + CONTINUED: 1})
    return BytePairs(_labels(pieces, Units()), codes)


def _learn_sentence_pieces(texts: Iterable[str], units: Units) -> Vocabulary:
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(1)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" ".join(text.split()) for text in texts),
            model_writer=model,
            model_type="bpe" if units.kind == "sentencepiece_bpe" else "unigram",
            vocab_size=units.size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # so that hypotheses are spelled as the references are
            input_sentence_size=_SENTENCEPIECE_SAMPLE,
            max_sentence_length=1 << 16,
            eos_id=0,
            unk_id=1,
            bos_id=-1,
            num_threads=2,  # the result depends on it
            minloglevel=2,
        )
    except RuntimeError as error:
        raise HighbeamError(f"SentencePiece cannot learn {units.size} pieces from this text: {error}") from None
    return _sentence_pieces(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))


def _sentence_pieces(processor: sentencepiece.SentencePieceProcessor) -> Vocabulary:
    numbers = range(processor.get_piece_size())
    pieces = [processor.id_to_piece(n) for n in numbers if not (processor.is_control(n) or processor.is_unknown(n))]
    unknown = processor.id_to_piece(processor.unk_id())
    return SentencePieces([END, unknown, *pieces], SentencePieces.stored(processor), unknown=unknown)
