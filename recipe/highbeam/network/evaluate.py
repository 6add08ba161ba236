"""Running one layer, with the options that all layers share and with errors that name it."""

import traceback
from collections.abc import Iterable

from highbeam.dims import batch_dim, format_dims
from highbeam.errors import HighbeamError, suggest
from highbeam.layers.axes import find_axis
from highbeam.layers.base import target_reference
from highbeam.layers.callbacks import check_output
from highbeam.layers.dropout import input_dropout
from highbeam.layers.frame import Frame, Output
from highbeam.layers.matching import join_features
from highbeam.layers.normalization import with_batch_norm
from highbeam.layers.scope import Scope
from highbeam.network.graph import ExternInput, LayerError, Node, blaming
from highbeam.tensor import Tensor


def evaluate_all(nodes: Iterable[Node], frame: Frame) -> None:
    for node in nodes:
        if not isinstance(node.layer, ExternInput):
            store(node, frame, evaluate(node, frame))


def evaluate_block(block: Node, frame: Frame, outside: Frame, nodes: Iterable[Node] | None = None) -> None:
    """Run the nodes of `block`, by default all, in `frame`, given what they read from `outside`."""
    plan = frame.run.plan
    for path in plan.imports[block]:
        if path not in frame.values:
            frame.store(path, outside.values[path])
    evaluate_all(plan.members[block] if nodes is None else nodes, frame)


def store(node: Node, frame: Frame, x: Tensor) -> None:
    frame.store(node.path, x)
    frame.run.outputs[node.path] = Output(x.dims, tuple(x.raw.shape), x.dtype.name, x.sparse_dim)


def evaluate(node: Node, frame: Frame) -> Tensor:
    scope, layer = Scope(node, frame), node.layer
    with blaming(node.path, node.class_name):
        _require_published(node, frame)
        try:
            output = with_batch_norm(scope, layer(scope, *layer_arguments(node, frame)))
            return _finish(node, scope, output if layer.stays_finite else scope.guard(output))
        except LayerError:
            raise
        except HighbeamError as error:
            raise HighbeamError(f"{error}{describe_inputs(node, frame)}") from None
        except Exception as error:
            raise HighbeamError(f"{_summary(error)}{describe_inputs(node, frame)}") from error


def layer_arguments(node: Node, frame: Frame) -> list[Tensor]:
    scope, layer = Scope(node, frame), node.layer
    sources = [scope[name] for name in layer.inputs(frame.run.searching)]
    if layer.joins_sources and sources:
        sources = [join_features(scope, sources)]
    elif layer.joins_sources and layer.reads_data_by_default:
        raise HighbeamError("It needs a source, but 'from' is empty.")
    if layer.drops_input:
        sources = [input_dropout(scope, x, f"input{index}") for index, x in enumerate(sources)]
    return sources if layer.stays_finite else [scope.guard(x) for x in sources]


def describe_inputs(node: Node, frame: Frame) -> str:
    """One indented line for each layer that `node` reads."""
    values = {repr(str(name)): frame.values.get(node.resolve(name)) for name in node.references(frame.run.searching)}
    width = max(map(len, values), default=0)
    return "".join(f"\n  {name:{width}}  {x}" for name, x in values.items() if x)


def _require_published(node: Node, frame: Frame) -> None:
    for path in frame.run.plan.reads[node]:
        owner, _, name = path.rpartition("/")
        if path not in frame.run.plan.graph.nodes and path not in frame.values and owner in frame.values:
            offered = [known.removeprefix(f"{owner}/") for known in frame.values if known.startswith(f"{owner}/")]
            raise HighbeamError(f"Layer {owner!r} has no output {name!r}. {suggest(name, offered)}")


def _summary(error: Exception) -> str:
    """An exception from TensorFlow or a callback in one line, with the line of the user's code if there is one."""
    text = str(error).strip().partition("\n")[0].partition(" for '{{node")[0]
    frames = traceback.extract_tb(error.__traceback__)
    ours = [f for f in frames if not any(part in f.filename for part in ("site-packages", "highbeam/", "<string>"))]
    place = f" ({ours[-1].filename}:{ours[-1].lineno})" if ours else ""
    return f"{type(error).__name__}: {text}{place}"


def _finish(node: Node, scope: Scope, x: Tensor) -> Tensor:
    layer = scope.place.layer
    if layer.size_target:
        target = scope[target_reference(layer.size_target)]
        if target.time_dim and x.time_dim:
            x = scope.identify(x, x.time_dim, target.positions(find_axis(target, "T")))
    x = _with_declared_dims(scope, _with_known_lengths(node, scope, x))
    if layer.control_dependencies_on_output:
        check_output(scope, x, layer.control_dependencies_on_output)
    return x


def _with_known_lengths(node: Node, scope: Scope, x: Tensor) -> Tensor:
    """A layer that gives its own lengths to a named dim that is in use declares them equal."""
    frame = scope.frame
    for dim in x.inner_dims:
        if dim.implicit or dim.formula or dim not in frame.axes or x.lengths[dim] is frame.axes[dim].lengths[dim]:
            continue
        if not any(dim in frame.values[path].dims for path in frame.run.plan.reads[node] if path in frame.values):
            own = scope.new_dim(None, "time", "spatial")
            x = scope.identify(x.rename({dim: own}), own, scope.positions(dim))
    return x


def _with_declared_dims(scope: Scope, x: Tensor) -> Tensor:
    """Check what the options say about the output, and give implicit dims the names declared for them."""
    layer, declared = scope.place.layer, scope.place.layer.out_type
    features = x.sparse_dim or x.feature_dim
    sizes = {
        "n_out": layer.n_out,
        "out_dim": layer.out_dim and layer.out_dim not in x.dims and layer.out_dim.size,
        "out_type": declared and declared.dim,
    }
    for option, size in sizes.items():
        if size and features and size != features.size:
            raise HighbeamError(f"Option {option!r} asks for {size} features, but the output is {x}.")
    if layer.out_dim and features and layer.out_dim not in x.dims:
        x = x.as_sparse(layer.out_dim) if x.sparse_dim else x.rename({features: layer.out_dim})

    if declared and declared.dtype not in (None, x.dtype.name):
        raise HighbeamError(f"Option 'out_type' asks for {declared.dtype}, but the output is {x}.")
    if (
        declared
        and declared.shape is not None
        and sorted(map(str, declared.shape)) != sorted(str(d.size) for d in x.inner_dims)
    ):
        raise HighbeamError(f"Option 'out_type' asks for the shape {declared.shape}, but the output is {x}.")
    for option, dims in {"out_type": declared.dims if declared else None, "out_shape": layer.out_shape}.items():
        if dims is None:
            continue
        wanted = [dim for dim in dims if dim != batch_dim]
        for dim in (dim for dim in x.inner_dims if dim.implicit and dim not in wanted):
            same_size = [new for new in wanted if new not in x.dims and new.size == dim.size]
            if same_size and (option == "out_type" or len(same_size) == 1):
                x = scope.retag(x, dim, same_size[0])
        if set(wanted) != set(x.inner_dims):
            expected = format_dims(sorted(wanted, key=str) if option == "out_shape" else wanted)
            raise HighbeamError(f"Option {option!r} asks for the dims {expected}, but the output is {x}.")
    return x
