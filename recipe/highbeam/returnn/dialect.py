"""Telling RETURNN's config files from ours, and giving them the surroundings that they expect."""

import ast
import builtins
import getpass
import os
import re
from collections.abc import Mapping
from typing import Any

from highbeam.dims import batch_dim
from highbeam.returnn.config_object import ConfigObject
from highbeam.returnn.dim_tags import DimTags
from highbeam.returnn.imports import Names, importer, is_returnn_module, lazily
from highbeam.returnn.pretrain import WrapEpochValue
from highbeam.returnn.tensorflow_view import TensorFlowView, fixed_view

_TELLING_SETTINGS = {"use_tensorflow", "backend", "behavior_version", "num_outputs"}
_ONLY_IN_TENSORFLOW_1 = re.compile(
    r"\btf\.(log|log1p|log_sigmoid|random_(uniform|normal|shuffle)|truncated_normal|to_(float|int32|int64)"
    r"|is_(finite|nan|inf)|floordiv|floormod|mod|div|ceil|rsqrt|segment_\w+"
    r"|get_variable|variable_scope|Print)\("
)
UTILITIES = """check_input_dim dropout expand_dims_unbroadcast get_shape get_shape_dim nd_indices safe_exp safe_log
    swish tile_transposed to_int32_64 where_bc""".split()  # noqa: SIM905


def is_returnn_file(source: str, tree: ast.Module, forced: Mapping[str, Any]) -> bool:
    """Whether it starts as RETURNN's files do, imports RETURNN, or has a setting that only RETURNN has a use for."""
    if re.match(r"\s*#!.*r(etur)?nn", source) or _TELLING_SETTINGS & forced.keys():
        return True
    for node in ast.walk(tree):
        match node:
            case ast.Module(body=statements):
                targets = (target for line in statements if isinstance(line, ast.Assign) for target in line.targets)
                if _TELLING_SETTINGS & set(map(ast.unparse, targets)):
                    return True
            case ast.ImportFrom(module=str(name), level=0) | ast.Import(names=[ast.alias(name=name), *_]):
                if is_returnn_module(name):
                    return True
    return False


def furnish(namespace: dict[str, Any], source: str) -> ConfigObject:
    """Add the `config` object and RETURNN's modules to the globals that a file is about to run in."""
    config = namespace["config"] = ConfigObject(namespace)
    # A file that uses TensorFlow 1's names without asking for them can only have run under TensorFlow 1.
    code = re.sub(r"(?m)^\s*#.*", "", source)
    is_old = _ONLY_IN_TENSORFLOW_1.search(code) and not re.search(r"(?i)compat import v1", code)
    namespace.setdefault("tensorflow_api", 1 if is_old else 2)
    tensorflow = TensorFlowView(lambda: namespace["tensorflow_api"])
    namespace["__builtins__"] = {**vars(builtins), "__import__": importer(_names(config), tensorflow)}
    return config


def _names(config: ConfigObject) -> Names:
    dims = DimTags()
    ready = {
        "Dim": dims,
        "DimensionTag": dims,
        "FeatureDim": dims.feature,
        "SpatialDim": dims.spatial,
        "batch_dim": batch_dim,
        "single_step_dim": "step",
        "WrapEpochValue": WrapEpochValue,
        "get_global_config": lambda **_: config,
        "v1": fixed_view(1),
        "v2": fixed_view(2),
        "PY3": True,
        "py2_utf8_str_to_unicode": str,
        "cf": os.fspath,  # RWTH's cache manager gives a local copy of a file
        "get_login_username": getpass.getuser,
        "cleanup_env_var_path": _cleanup_env_var_path,
    }
    return {
        **{name: lambda value=value: value for name, value in ready.items()},
        **lazily("utilities", *UTILITIES),
        **lazily("data_view", "Data", "Tensor"),
    }


def _cleanup_env_var_path(env_var: str, path_prefix: str) -> None:
    if env_var in os.environ:
        kept = (path for path in os.environ[env_var].split(":") if not f"{path}/".startswith(f"{path_prefix}/"))
        os.environ[env_var] = ":".join(kept)
