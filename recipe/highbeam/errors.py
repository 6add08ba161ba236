"""The one exception for mistakes that the user can fix, and help with wording it."""

import difflib
from collections.abc import Iterable

_MOST_NAMES_LISTED = 12


class HighbeamError(ValueError):
    """Bad input. The message names the place and the cause, so commands print it without a traceback."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or lists the valid names if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(valid)}
    if not by_lower_case:
        return "There are none."
    few = len(by_lower_case) <= _MOST_NAMES_LISTED
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.6 if few else 0.0)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Valid: {', '.join(map(repr, by_lower_case.values()))}."
