"""Values computed from job outputs once those exist. Class and attribute names are part of the hash format."""

import operator
from collections.abc import Callable
from typing import Any

from highbeam_sis.core.hash import sis_hash_helper


def try_get(value: Any) -> Any:
    return value.get() if isinstance(value, DelayedBase) else value


def _is_set(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return all(map(_is_set, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, DelayedBase) or value.is_set()


class DelayedBase:
    def __init__(self, a: Any, b: Any = None) -> None:
        self.a, self.b = a, b

    def get(self) -> Any:
        raise NotImplementedError

    def is_set(self) -> bool:
        return _is_set(vars(self))

    def __repr__(self) -> str:
        return str(self.get())

    def __add__(self, other: Any) -> "DelayedBase":
        return DelayedAdd(self, other)

    def __radd__(self, other: Any) -> "DelayedBase":
        return DelayedAdd(other, self)

    def __sub__(self, other: Any) -> "DelayedBase":
        return DelayedSub(self, other)

    def __rsub__(self, other: Any) -> "DelayedBase":
        return DelayedSub(other, self)

    def __mul__(self, other: Any) -> "DelayedBase":
        return DelayedMul(self, other)

    def __rmul__(self, other: Any) -> "DelayedBase":
        return DelayedMul(other, self)

    def __truediv__(self, other: Any) -> "DelayedBase":
        return DelayedTrueDiv(self, other)

    def __rtruediv__(self, other: Any) -> "DelayedBase":
        return DelayedTrueDiv(other, self)

    def __floordiv__(self, other: Any) -> "DelayedBase":
        return DelayedFloorDiv(self, other)

    def __rfloordiv__(self, other: Any) -> "DelayedBase":
        return DelayedFloorDiv(other, self)

    def __mod__(self, other: Any) -> "DelayedBase":
        return DelayedMod(self, other)

    def __pow__(self, other: Any, modulo: Any = None) -> "DelayedBase":
        power = DelayedPow(self, other)
        return power if modulo is None else power % modulo

    def __rpow__(self, other: Any) -> "DelayedBase":
        return DelayedPow(other, self)

    def __round__(self, digits: Any = None) -> "DelayedBase":
        return DelayedRound(self, digits)

    def __getitem__(self, key: Any) -> "DelayedBase":
        return DelayedGetItem(self, key)

    def __call__(self, *args: Any, **kwargs: Any) -> "DelayedBase":
        return DelayedFunctionV2(self, args, kwargs)

    def format(self, *args: Any, **kwargs: Any) -> "DelayedBase":
        return DelayedFormat(self, *args, **kwargs)

    def rformat(self, fstring: Any, *args: Any, **kwargs: Any) -> "DelayedBase":
        return DelayedFormat(fstring, self, *args, **kwargs)

    def replace(self, *args: Any, **kwargs: Any) -> "DelayedBase":
        return DelayedReplace(self, *args, **kwargs)

    def function(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> "DelayedBase":
        return DelayedFunction(self, func, *args, **kwargs)

    def fallback(self, fallback: Any) -> "DelayedBase":
        return DelayedFallback(self, fallback)


class Delayed(DelayedBase):
    def get(self) -> Any:
        return try_get(self.a)

    def _sis_hash(self) -> bytes:
        return sis_hash_helper(self.a)


class _Binary(DelayedBase):
    operation: Any

    def get(self) -> Any:
        return self.operation(try_get(self.a), try_get(self.b))


class DelayedAdd(_Binary):
    operation = operator.add


class DelayedSub(_Binary):
    operation = operator.sub


class DelayedMul(_Binary):
    operation = operator.mul


class DelayedTrueDiv(_Binary):
    operation = operator.truediv


class DelayedFloorDiv(_Binary):
    operation = operator.floordiv


class DelayedMod(_Binary):
    operation = operator.mod


class DelayedPow(_Binary):
    operation = operator.pow


class DelayedRound(_Binary):
    operation = round


class DelayedGetItem(_Binary):
    operation = operator.getitem


class DelayedFallback(DelayedBase):
    def get(self) -> Any:
        return try_get(self.a if self.a.is_set() else self.b)


class DelayedFunctionBase(DelayedBase):
    def __init__(self, string: Any, *args: Any, **kwargs: Any) -> None:
        self.string, self.args, self.kwargs = string, args, kwargs


class DelayedFormat(DelayedFunctionBase):
    def get(self) -> str:
        return try_get(self.string).format(*map(try_get, self.args), **self.kwargs)


class DelayedReplace(DelayedFunctionBase):
    def get(self) -> str:
        return try_get(self.string).replace(*self.args, **self.kwargs)


class DelayedFunction(DelayedFunctionBase):
    def __init__(self, string: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(string, *args, **kwargs)
        self.func = func

    def get(self) -> Any:
        return self.func(try_get(self.string), *self.args, **self.kwargs)


class DelayedFunctionV2(DelayedBase):
    def __init__(self, func: Any, args: Any, kwargs: Any) -> None:
        self.func, self.args, self.kwargs = func, args, kwargs

    def get(self) -> Any:
        keywords = {name: try_get(value) for name, value in try_get(self.kwargs).items()}
        return try_get(self.func)(*map(try_get, try_get(self.args)), **keywords)


class DelayedSlice(DelayedBase):
    def __init__(self, iterable: Any, index_start: Any = 0, index_end: Any = -1, step: Any = 1) -> None:
        self.iterable, self.index_start, self.index_end, self.step = iterable, index_start, index_end, step

    def get(self) -> Any:
        return try_get(self.iterable)[slice(*map(try_get, (self.index_start, self.index_end, self.step)))]


class DelayedJoin(DelayedBase):
    def __init__(self, iterable: Any, separator: str) -> None:
        self.iterable, self.separator = iterable, separator

    def get(self) -> str:
        return self.separator.join(map(try_get, self.iterable))
