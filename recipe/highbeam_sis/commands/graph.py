"""A picture of the graph: SVG that needs no other program, or DOT for Graphviz."""

import functools
import html
import json
import operator
from collections import defaultdict

from highbeam.errors import HighbeamError
from highbeam.files import write_text
from highbeam_sis.core.graph import creators, label
from highbeam_sis.core.job import Job
from highbeam_sis.states import FAILED, LIVE, JobState
from highbeam_sis.survey import load_graph, survey

_COLOURS = {"finished": "#d3f0d8", **dict.fromkeys(LIVE, "#cfe3ff"), **dict.fromkeys(FAILED, "#ffd2cf")}
_MOST_JOBS_DRAWN = 20_000
_OTHER_COLOUR = "#eeeeee"
_CHARACTER_WIDTH, _BOX_HEIGHT, _ROW_HEIGHT, _GAP = 7.3, 38, 54, 48


def graph(configs: list[str], file: str) -> int:
    if not file.endswith((".svg", ".dot")):
        raise HighbeamError(f"{file}: the name must end in .svg or .dot.")
    load_graph(configs)
    states = survey()
    if len(states) > _MOST_JOBS_DRAWN and file.endswith(".svg"):
        raise HighbeamError(f"{len(states)} jobs are too many to draw (limit: {_MOST_JOBS_DRAWN}). Write a .dot file.")
    inputs = {job: [creator for creator in creators(job._sis_inputs) if creator in states] for job in states}
    write_text(file, (_svg if file.endswith(".svg") else _dot)(states, inputs))
    print(f"Wrote {file} with {len(states)} jobs.")
    return 0


def _dot(states: dict[Job, JobState], inputs: dict[Job, list[Job]]) -> str:
    lines = ["digraph jobs {", "  rankdir=LR;", "  node [shape=box, style=filled];"]
    for job, state in states.items():
        text = json.dumps(f"{label(job)}\n{state.state}", ensure_ascii=False)
        lines.append(f'  "{job.job_id()}" [label={text}, fillcolor="{_COLOURS.get(state.state, _OTHER_COLOUR)}"];')
        lines += [f'  "{creator.job_id()}" -> "{job.job_id()}";' for creator in inputs[job]]
    return "\n".join([*lines, "}\n"])


def _svg(states: dict[Job, JobState], inputs: dict[Job, list[Job]]) -> str:
    inputs = _without_shortcuts(inputs)
    texts = {job: (label(job), f"{type(job).__name__}, {state.state}") for job, state in states.items()}
    boxes = _lay_out(inputs, {job: max(map(len, lines)) * _CHARACTER_WIDTH + 16 for job, lines in texts.items()})
    edges, nodes = [], []
    for job, (x, y, width) in boxes.items():
        for from_x, from_y, from_width in (boxes[creator] for creator in inputs[job]):
            x0, y0, y1 = from_x + from_width, from_y + _BOX_HEIGHT // 2, y + _BOX_HEIGHT // 2
            edges.append(f'<path d="M{x0},{y0} C{x0 + _GAP},{y0} {x - _GAP},{y1} {x},{y1}"/>')
        name, detail = map(html.escape, texts[job])
        nodes.append(
            f'<g transform="translate({x},{y})"><title>{job.job_id()}</title>'
            f'<rect width="{width}" height="{_BOX_HEIGHT}" rx="5" stroke="#888"'
            f' fill="{_COLOURS.get(states[job].state, _OTHER_COLOUR)}"/>'
            f'<text x="8" y="16" font-weight="bold">{name}</text><text x="8" y="31">{detail}</text></g>'
        )
    right = max((x + width for x, _, width in boxes.values()), default=0) + _GAP // 2
    bottom = max((y for _, y, _ in boxes.values()), default=0) + _ROW_HEIGHT
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right}" height="{bottom}" style="font: 12px monospace">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head, '<g fill="none" stroke="#999">', *edges, "</g>", *nodes, "</svg>\n"])


def _without_shortcuts(inputs: dict[Job, list[Job]]) -> dict[Job, list[Job]]:
    """Leaves out each edge that a longer way implies, as it would pass behind other boxes."""
    index = {job: position for position, job in enumerate(inputs)}
    ancestors: dict[Job, int] = {}  # sets of jobs, as bits
    direct = {}
    for job, sources in inputs.items():
        implied = functools.reduce(operator.or_, (ancestors[source] for source in sources), 0)
        direct[job] = [source for source in sources if not implied >> index[source] & 1]
        ancestors[job] = implied | sum(1 << index[source] for source in direct[job])
    return direct


def _lay_out(inputs: dict[Job, list[Job]], widths: dict[Job, float]) -> dict[Job, tuple[int, int, int]]:
    """Left, top and width of each box. A job stands right of its inputs, as near to their mean height as is free."""
    depths: dict[Job, int] = {}
    columns = defaultdict(list)
    for job, sources in inputs.items():
        depths[job] = 1 + max((depths[source] for source in sources), default=-1)
        columns[depths[job]].append(job)
    boxes: dict[Job, tuple[int, int, int]] = {}
    x = _GAP // 2
    for column in columns.values():
        width = round(max(widths[job] for job in column))
        wish = {job: sum(boxes[source][1] for source in inputs[job]) // max(1, len(inputs[job])) for job in column}
        y = _ROW_HEIGHT - _BOX_HEIGHT
        for job in sorted(column, key=wish.__getitem__):
            y = max(y, wish[job])
            boxes[job] = (x, y, width)
            y += _ROW_HEIGHT
        x += width + _GAP
    return boxes
