"""What `torch.export` cannot trace with a dynamic length, replaced while it traces one sequence.

Recurrent modules would be unrolled for the example's length, and so become one operator of ours. A packed batch of one
sequence is just that sequence's frames. `max_pool1d` fixes its length, unlike `max_pool2d`.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

_LSTM, _GRU = torch.lstm, torch.gru


@torch.library.custom_op("highbeam::recurrence", mutates_args=())
def recurrence(
    x: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    """An LSTM if `hx` has two states, else a GRU."""
    options = params, has_biases, num_layers, dropout, False, bidirectional, batch_first
    results = _LSTM(x, hx, *options) if len(hx) == 2 else _GRU(x, hx[0], *options)
    return [result.contiguous() for result in results]


@recurrence.register_fake
def _recurrence_shapes(x: Tensor, hx: list[Tensor], *options: Any) -> list[Tensor]:
    directions = 2 if options[-2] else 1
    return [x.new_empty(*x.shape[:2], directions * hx[0].shape[-1]), *(x.new_empty(state.shape) for state in hx)]


def _recur(x: Tensor, hx: Any, params: Any, has_biases: bool, layers: int, dropout: float, _: bool, *rest: bool) -> Any:
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    return tuple(recurrence(x, states, list(params), has_biases, layers, float(dropout), *rest))


def _taking_packed(original: Callable[..., Any]) -> Callable[..., Any]:
    def forward(module: nn.RNNBase, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, rnn.PackedSequence):
            return original(module, input, hx)
        batch_axis = 0 if module.batch_first else 1
        output, state = original(module, input.data.unsqueeze(batch_axis), hx)
        return input._replace(data=output.squeeze(batch_axis)), state

    return forward


def _pack_padded_sequence(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> Any:
    frames = _only(input if batch_first else input.transpose(0, 1))
    length = lengths[0].long().item() if isinstance(lengths[0], Tensor) else lengths[0]
    return _pack_sequence([frames[:length]])


def _pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> rnn.PackedSequence:
    frames = _only(sequences)
    return rnn.PackedSequence(frames, torch.ones(frames.shape[0], dtype=torch.int64))


def _pad_packed_sequence(
    sequence: rnn.PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None
) -> tuple[Tensor, Tensor]:
    frames, length = sequence.data, sequence.data.shape[0]
    if total_length is not None:
        padding = frames.new_full((total_length, *frames.shape[1:]), padding_value)
        frames = torch.slice_scatter(padding, frames, 0, 0, length)
    return _pad_sequence([frames], batch_first), torch.full((1,), length)


def _pad_sequence(sequences: Sequence[Tensor], batch_first: bool = False, *_: Any, **__: Any) -> Tensor:
    return _only(sequences).unsqueeze(0 if batch_first else 1)


def _only(sequences: Any) -> Tensor:
    if len(sequences) != 1:
        raise NotImplementedError(f"one input sequence cannot be packed or padded as {len(sequences)} sequences")
    return sequences[0]


def _max_pool1d(
    x: Tensor, kernel_size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    def with_height(height: int, width: Any) -> list[int]:
        return [height, width if isinstance(width, int) else width[0]]

    window = with_height(1, kernel_size), with_height(1, stride or kernel_size), with_height(0, padding)
    return torch.max_pool2d(x.unsqueeze(-2), *window, with_height(1, dilation), ceil_mode).squeeze(-2)


_REPLACEMENTS = {
    torch.max_pool1d: _max_pool1d,
    rnn.pack_padded_sequence: _pack_padded_sequence,
    rnn.pack_sequence: _pack_sequence,
    rnn.pad_packed_sequence: _pad_packed_sequence,
    rnn.pad_sequence: _pad_sequence,
    rnn.unpack_sequence: lambda packed_sequences: [packed_sequences.data],
}


@contextmanager
def traceable(module: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for name, kind in (("lstm", nn.LSTM), ("gru", nn.GRU)):
            stack.enter_context(patch.object(torch._VF, name, _recur))
            stack.enter_context(patch.object(kind, "forward", _taking_packed(kind.forward)))
        # `from torch.nn.utils.rnn import ...` has copied these functions into the namespaces that use them.
        namespaces = [getattr(each, "__dict__", {}) for each in list(sys.modules.values())]
        namespaces += [getattr(each.forward, "__globals__", {}) for each in module.modules()]
        replacements = {id(function): replacement for function, replacement in _REPLACEMENTS.items()}
        for namespace in namespaces:
            for name, value in [item for item in list(namespace.items()) if id(item[1]) in replacements]:
                stack.callback(namespace.__setitem__, name, value)
                namespace[name] = replacements[id(value)]
        yield
