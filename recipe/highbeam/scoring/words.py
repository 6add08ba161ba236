"""When two words count as the same, and when one may be left out."""

from highbeam.scoring.options import ScoringOptions


def is_optional(token: str | None, options: ScoringOptions) -> bool:
    return options.optional_words and token is not None and token.startswith("(") and token.endswith(")")


def bare(token: str, options: ScoringOptions) -> str:
    return token[1:-1] if is_optional(token, options) else token


def is_fragment(token: str, options: ScoringOptions) -> bool:
    word = bare(token, options)
    return options.fragments and len(word) > 1 and "-" in (word[0], word[-1])


def are_same(said: str, heard: str, options: ScoringOptions) -> bool:
    if not (options.optional_words or options.fragments):
        return said == heard
    for first, second in ((said, heard), (heard, said)):
        if is_fragment(first, options):
            part, whole = bare(first, options), bare(second, options)
            return whole.endswith(part[1:]) if part.startswith("-") else whole.startswith(part[:-1])
    return bare(said, options) == bare(heard, options)
