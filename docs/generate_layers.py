"""Write layers.md from the layers' options and docstrings: `python docs/generate_layers.py`."""

import ast
import inspect
import itertools
import textwrap
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import highbeam.network  # noqa: F401  It registers the layers that have layers of their own.
from highbeam.dims import Dim
from highbeam.layers import initializers, options
from highbeam.layers.base import LAYER_CLASSES, Layer
from highbeam.layers.cells import UNITS
from highbeam.layers.losses import LOSS_CLASSES, Loss
from highbeam.tensor.activations import ACTIVATIONS, check_activation

PAGE = Path(__file__).with_name("layers.md")

INTRODUCTION = """\
# Layers

<!-- Written by docs/generate_layers.py. Edit that, or the docstrings of the layers. -->

A layer is a dict with a `class` and options, under RETURNN's names. [networks.md](networks.md) says how layers form a
network. An unknown class or option is refused by name. For every layer:

- At inference a sequence's output depends on that sequence alone, not on its batch or its padding.
- Values and gradients are the same inside a loop and moved out of it.
- Batch, beam and loop dims are hidden from axis options, and cannot be reduced over.

{index}

## Values of options

| Type | Written as |
|---|---|
| layer | A name: `encoder`, `data:classes`, `split/0`, and in a loop `prev:x`, `base:x` or `:i`. |
| dim | A `SpatialDim` or `FeatureDim`, or arithmetic on them. |
| axis | A dim; `T`, `F`, `T+1`; `stag:NAME` for the dim whose name contains NAME; `dim:N` for that of size N; \
a group with an index, such as `static:0` or `s:-1`; or a number, with the batch as 0. Layers that can look along \
the enclosing loop take `step` for it, and `T` if their input has no time axis. |
| axes | An axis, a list of them, or a group: `static`, `dynamic`, `spatial`, `spatial_except_time`, `except_batch`, \
`except_time`, `except_feature`, `T?`. |
| activation | {activations}; or sums and products of these and numbers, such as `2*sigmoid`. |
| initializer | A number, an array, a name, a call such as `random_normal(stddev=0.1)`, or a dict with `class` and \
the arguments. Names: {initializers}. |

## A layer of your own

Fields are options, and `__call__` works on named tensors. It then also works in loops and under search.

```python
from highbeam.layers import Layer, register_layer
from highbeam.tensor import reduce


@register_layer("center")
class Center(Layer):
    factor: float = 1.0

    def __call__(self, scope, x):
        return (x - reduce(x, "mean", x.time_dim)) * self.factor + scope.parameter("b", [x.feature_dim])
```
"""

_TYPE_NAMES = [
    (options.Axes, "axes"),
    (options.Axis, "axis"),
    (options.Number, "number"),
    (options.DType, "dtype"),
    (Dim, "dim"),
    (float, "number"),
    (Any, "any"),
]
_VALIDATED = {options.Ref: "layer", check_activation: "activation", initializers.parse_initializer: "initializer"}


def render() -> str:
    pairs = [(name, cls) for name, variants in LAYER_CLASSES.items() for cls in variants]
    layers = _names_by_class([(name, cls) for name, cls in pairs if cls.__module__.startswith("highbeam.")])
    parts = [
        INTRODUCTION.format(
            index=textwrap.fill("Classes: " + _quoted(sorted(set().union(*layers.values()))) + ".", 120),
            activations=_quoted(ACTIVATIONS),
            initializers=_quoted(initializers.BY_NAME),
        ),
        "## Options of every layer\n",
        _table(Layer, options.Options),
        "## Layer classes\n",
        *_sections(layers, Layer),
        "## LSTM units\n\nThe `unit` of `rec` and `rnn_cell`, in any case, with its `unit_opts`.\n",
        *_sections(_names_by_class(UNITS.items()), options.Options),
        "## Losses\n\nThe `loss` of any layer, with its `loss_opts`. Every loss takes:\n",
        _table(Loss, options.Options),
        *_sections(_names_by_class(LOSS_CLASSES.items()), Loss),
    ]
    return "\n".join(filter(None, parts))


def _names_by_class(pairs: Any) -> dict[Any, list[str]]:
    names: dict[Any, list[str]] = {}
    for name, cls in pairs:
        names.setdefault(cls, []).append(name)
    return names


def _sections(names: dict[Any, list[str]], common: Any) -> list[str]:
    ordered = sorted(names, key=lambda cls: (names[cls][0], cls.__name__))
    return [part for cls in ordered for part in (_heading(cls, names[cls]), _table(cls, common))]


def _heading(cls: Any, names: list[str]) -> str:
    return f"### {_quoted(names)}\n\n{inspect.cleandoc(cls.__doc__)}\n"


def _table(cls: Any, common: Any) -> str:
    """The options that `cls` declares beyond those of `common`."""
    owners = [base for base in reversed(cls.__mro__) if issubclass(base, options.Options)]
    notes = dict(note for base in owners if not issubclass(common, base) for note in _declarations(base))
    rows = [
        f"| `{field.alias or name}` | {_type(field.annotation, field.metadata)} | {_default(field)} | {notes[name]} |"
        for name, field in cls.model_fields.items()
        if name in notes
    ]
    return "\n".join(["| Option | Type | Default | Meaning |", "|---|---|---|---|", *rows, ""]) if rows else ""


def _declarations(cls: Any) -> list[tuple[str, str]]:
    """Each annotated name in the class's body, with the docstring below it."""
    definition: Any = ast.parse(inspect.getsource(cls)).body[0]
    return [
        (
            ast.unparse(line.target),
            " ".join(ast.literal_eval(below.value).split()) if isinstance(below, ast.Expr) else "",
        )
        for line, below in itertools.pairwise([*definition.body, None])
        if isinstance(line, ast.AnnAssign)
    ]


def _type(annotation: Any, metadata: Any = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    validated = (_VALIDATED.get(getattr(item, "func", None)) for item in metadata)
    if name := next(filter(None, validated), None):
        return name
    if origin in (Union, UnionType):
        return _alternatives([argument for argument in arguments if argument is not NoneType])
    if name := next((name for known, name in _TYPE_NAMES if known == annotation), None):
        return name
    if origin is Annotated:
        return _type(arguments[0], arguments[1:])
    if origin is Literal:
        return _quoted(arguments)
    if origin in (tuple, frozenset):
        return f"[{_type(arguments[0])}, ...]"
    kind = origin or annotation
    return "dict" if issubclass(kind, options.Options) else kind.__name__.lower().replace("callable", "function")


def _alternatives(kinds: list[Any]) -> str:
    for known, name in _TYPE_NAMES[:2]:
        if set(get_args(known)) == set(kinds):
            return name
    return " or ".join(sorted(set(map(_type, kinds))))


def _default(field: Any) -> str:
    if field.is_required():
        return "required"
    if callable(field.default):
        return f"`{next(name for name, value in vars(initializers).items() if value is field.default)}`"
    return "" if field.default is None or field.default == () else f"`{field.default!r}`"


def _quoted(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PAGE.write_text(render())
