"""Lifting a user's function or class out of its module: its source, and the outer values that it reads."""

import ast
import copy
import importlib
import importlib.util
import inspect
import site
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from highbeam.config.syntax import Definition, find_definition, outer_names
from highbeam.errors import HighbeamError
from highbeam.returnn.config_object import ConfigObject
from highbeam.returnn.imports import is_returnn_module


@dataclass(frozen=True)
class Callback:
    name: str | None  # None for a lambda
    source: str
    references: dict[str, Any]


def is_library(module: str) -> bool:
    """Whether a config imports this module by name. All other code is the user's: it is copied, and so hashed."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "highbeam" or is_returnn_module(package):
        return True
    if package.startswith("highbeam_"):  # the setups must hash alike in a checkout and in a wheel
        return False
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
    elif spec := importlib.util.find_spec(package):
        file = spec.origin
    else:
        return False
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    return file is not None and any(Path(file).is_relative_to(folder) for folder in installed)


def is_users_code(value: Any) -> bool:
    if isinstance(value, type):
        return not is_library(value.__module__)
    inner = inspect.unwrap(value) if callable(value) else value
    return isinstance(inner, FunctionType) and not is_library(inner.__globals__.get("__name__", "__main__"))


def lift(value: Any) -> Callback:
    """Describe a function or class of the user's. Its references are the live objects."""
    node, scope = _lift_class(value) if isinstance(value, type) else _lift_function(value)
    node = _ImportLifter(scope).visit(node)
    try:
        names = outer_names(ast.unparse(node))
    except SyntaxError:
        raise HighbeamError(
            f"{value.__qualname__} changes a variable of its enclosing function (`nonlocal`)."
        ) from None
    references = {name: scope[name] for name in sorted(names & scope.keys()) if scope[name] is not value}
    if isinstance(references.get("config"), ConfigObject):  # the new file gets its own
        del references["config"]
    for name, reference in references.items():
        if isinstance(reference, ModuleType) and not is_library(reference.__name__):
            references[name] = _used_part(reference, name, node)
    if isinstance(node, ast.Lambda):
        return Callback(None, ast.unparse(node), references)
    if node.name in references:  # a method, say, that calls a function of the same name
        node.name += "_"
    return Callback(node.name, ast.unparse(node), references)


def _lift_class(value: type) -> tuple[Definition, dict[str, Any]]:
    if "<locals>" in value.__qualname__:
        raise HighbeamError(f"the class {value.__qualname__} must be defined at the top level of its module.")
    return copy.deepcopy(find_definition(value)), dict(vars(sys.modules[value.__module__]))


def _lift_function(value: Any) -> tuple[Definition, dict[str, Any]]:
    function = inspect.unwrap(value)
    if function is not value and not getattr(find_definition(function), "decorator_list", None):
        if not isinstance(value, FunctionType) or is_library(value.__globals__["__name__"]):
            raise HighbeamError(f"{function.__qualname__} is wrapped by a call. Apply the wrapper with `@` instead.")
        function = value
    node = copy.deepcopy(find_definition(function))
    assert not isinstance(node, ast.ClassDef)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    _pin_defaults(node.args, function, scope)
    is_result_of_its_decorators = function is not value or scope.get(function.__name__) is value
    if isinstance(node, ast.FunctionDef) and not (node.decorator_list and is_result_of_its_decorators):
        node.decorator_list = []
        _drop_annotations(node)
    return node, scope


def _pin_defaults(arguments: ast.arguments, function: FunctionType, scope: dict[str, Any]) -> None:
    """Defaults were computed when the function was defined, from names that may be gone or changed by now."""

    def pinned(parameter: ast.arg, value: Any) -> ast.expr:
        if type(value) in (int, float, str, bool, type(None)):
            return ast.Constant(value)
        scope[f"_default_{parameter.arg}"] = value
        return ast.Name(f"_default_{parameter.arg}")

    positional, by_keyword = function.__defaults__ or (), function.__kwdefaults__ or {}
    parameters = [*arguments.posonlyargs, *arguments.args]
    arguments.defaults = list(map(pinned, parameters[len(parameters) - len(positional) :], positional))
    arguments.kw_defaults = [
        pinned(parameter, by_keyword[parameter.arg]) if parameter.arg in by_keyword else None
        for parameter in arguments.kwonlyargs
    ]


def _drop_annotations(function: ast.FunctionDef) -> None:
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None


def _used_part(module: ModuleType, spelling: str, node: ast.AST) -> SimpleNamespace:
    """Stand in for a module of the user's with just those attributes that `node` reads."""
    uses = [child for child in ast.walk(node) if isinstance(child, ast.Name | ast.Attribute)]
    attributes = [use.attr for use in uses if isinstance(use, ast.Attribute) and ast.unparse(use.value) == spelling]
    if len(attributes) < sum(ast.unparse(use) == spelling for use in uses):
        raise HighbeamError(f"your module {module.__name__} is used as a whole. Name what is needed: {spelling}.NAME.")
    part = {name: getattr(module, name) for name in sorted(attributes)}
    for name, value in part.items():
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            part[name] = _used_part(value, f"{spelling}.{name}", node)
    return SimpleNamespace(**part)


class _ImportLifter(ast.NodeTransformer):
    """Runs the imports of the user's own modules inside a definition now, so that they become outer values."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return [self._kept_or_lifted(ast.Import([alias]), alias.name) for alias in node.names]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), self.scope.get("__package__"))
        return self._kept_or_lifted(node, module)

    def _kept_or_lifted(self, statement: ast.stmt, module: str) -> ast.stmt:
        package = module.partition(".")[0]
        if is_library(package) or not (package in sys.modules or importlib.util.find_spec(package)):
            return statement
        exec(ast.unparse(statement), self.scope)
        return ast.Pass()
