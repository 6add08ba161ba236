"""Turning exceptions into what a user should read."""

import os
import traceback

from highbeam.errors import HighbeamError

_OURS = os.path.dirname(__file__)


def explain(error: BaseException) -> str:
    """A HighbeamError's message. For any other exception, the traceback from where the user's code begins."""
    if isinstance(error, HighbeamError):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_OURS, "<frozen")):
        frames = frames.tb_next
    if not frames and not isinstance(error, SyntaxError):
        frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
