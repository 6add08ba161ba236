"""A Hugging Face model's tokenizer as labels."""

from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from highbeam.errors import HighbeamError
from highbeam.importers.huggingface.files import ModelFiles, Settings


class Tokenization(NamedTuple):
    labels: list[str]  # one for each row of the embedding, which may have more than the tokenizer
    tokenizer: str
    silent: list[int]  # special tokens, timestamps and spare rows


def read_tokenizer(files: ModelFiles, rows: int) -> Tokenization:
    tokenizer = _load(files)
    known = {label: token for token, label in tokenizer.get_vocab().items()}
    added = tokenizer.get_added_tokens_decoder()
    special = {label for label, token in added.items() if token.special or token.content.startswith("<|")}
    if max(known.keys() - special) >= rows:
        raise HighbeamError(f"{files.source}: its tokenizer has {len(known)} tokens, but its embedding only {rows}.")
    labels = [known.get(label, f"<unused {label}>") for label in range(rows)]
    silent = [label for label in range(rows) if label in special or label not in known]
    return Tokenization(labels, tokenizer.to_str(), silent)


def _load(files: ModelFiles) -> Tokenizer:
    whole, tokens, merges, added = (
        files.folder / name for name in ("tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json")
    )
    if not whole.exists() and not (tokens.exists() and merges.exists()):
        raise HighbeamError(
            f"{files.source}: has no tokenizer.json. Save the tokenizer beside the model, "
            "with `AutoTokenizer.from_pretrained(...).save_pretrained(...)`."
        )
    try:
        if whole.exists():
            return Tokenizer.from_file(str(whole))
        tokenizer = Tokenizer(models.BPE.from_file(str(tokens), str(merges)))
    except Exception as error:  # The library raises nothing narrower.
        raise HighbeamError(f"{files.source}: its tokenizer is damaged ({error}).") from None
    # Many fine-tuned Whisper models were saved with GPT-2's files alone.
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    numbers = Settings(added)
    names = dict.fromkeys(["<|endoftext|>", *sorted(numbers, key=numbers.__getitem__)])
    tokenizer.add_special_tokens([AddedToken(name, special=True) for name in names])
    return tokenizer
