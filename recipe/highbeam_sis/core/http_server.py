"""The one function of upstream's web server that recipes import."""

import html


def object_to_html(obj: object) -> str:
    return html.escape(str(obj))
