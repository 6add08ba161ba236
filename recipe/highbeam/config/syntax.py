"""Finding the syntax tree of a live function or class, and what can be read from such a tree."""

import ast
import functools
import inspect
import linecache
import symtable
from types import CodeType, FunctionType
from typing import Any

from highbeam.errors import HighbeamError

Definition = ast.FunctionDef | ast.Lambda | ast.ClassDef

_WITHOUT_MEANING = ("ctx", "kind", "type_comment")


def find_definition(target: FunctionType | type) -> Definition:
    """The `def`, `lambda` or `class` that made `target`. The tree is shared, so copy it before changing it."""
    if isinstance(target, type):
        try:
            file, line = inspect.getfile(target), inspect.getsourcelines(target)[1]
        except (OSError, TypeError):
            file, line = "", 0
        name = target.__name__
    else:
        file, line, name = target.__code__.co_filename, target.__code__.co_firstlineno, target.__code__.co_name
    found = _definitions("".join(linecache.getlines(file))).get((name, line), [])
    if len(found) > 1 and isinstance(target, FunctionType):
        found = _lambdas_holding(target.__code__, found)
    if len(found) != 1:
        raise HighbeamError(f"the source of {target.__qualname__} cannot be found. Define it with `def` in a file.")
    return found[0]


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> dict[tuple[str, int], list[Definition]]:
    by_name_and_line: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Lambda):
            by_name_and_line.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            by_name_and_line[node.name, [*node.decorator_list, node][0].lineno] = [node]
    return by_name_and_line


def _lambdas_holding(code: CodeType, lambdas: list[Any]) -> list[Definition]:
    """Of several lambdas on one line, the innermost one whose body holds all instructions of `code`."""
    spans = [((line, start), (last, end)) for line, last, start, end in code.co_positions() if end]
    holding = [
        node
        for node in lambdas
        if all(
            (node.body.lineno, node.body.col_offset) <= start
            and end <= (node.body.end_lineno, node.body.end_col_offset)
            for start, end in spans
        )
    ]
    return [max(holding, key=lambda node: node.col_offset)] if spans and holding else []


def outer_names(source: str) -> set[str]:
    """The names that a definition reads from outside itself."""
    module = symtable.symtable(source, "<definition>", "exec")
    names = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_referenced()}
    scopes = list(module.get_children())
    while scopes:
        scope = scopes.pop()
        names.update(symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
        scopes.extend(scope.get_children())
    return names


def meaning(node: Any) -> str:
    """A spelling of a tree that comments, docstrings, layout and the Python version leave unchanged.

    Unlike `ast.dump`, it omits empty fields, which is how new Python versions extend the grammar.
    """
    if isinstance(node, list):
        return f"[{','.join(meaning(item) for item in node if not _is_docstring(item))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _WITHOUT_MEANING}
    if isinstance(node, ast.JoinedStr):  # some versions pad f-strings with empty pieces
        fields["values"] = [piece for piece in node.values if getattr(piece, "value", None) != ""]
    filled = (f"{name}={meaning(value)}" for name, value in sorted(fields.items()) if value not in (None, []))
    return f"{type(node).__name__}({','.join(filled)})"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
