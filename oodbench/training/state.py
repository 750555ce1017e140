"""Copy the state out of live objects, and put it back in place. Nothing is pickled.

A state is a JSON-like tree, with its tensors in a list beside it. Restoring fills the objects that are there,
so that optimisers and captured steps keep pointing at the right tensors.
"""

import collections
import enum
import inspect
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_MODULE_INTERNALS = set(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}


class CannotRestore(TypeError):
    pass


@dataclass
class State:
    tree: Any
    tensors: list[Tensor]


def _fields(value: Any) -> dict[str, Any] | None:
    """The attributes that hold an object's state, or None if it is code or has none."""
    if isinstance(value, Optimizer):
        held = [parameter for group in value.param_groups for parameter in group["params"]]
        return {"groups": value.param_groups, "state": [value.state[parameter] for parameter in held]}
    if isinstance(value, nn.Module):
        return {key: item for key, item in vars(value).items() if key not in _MODULE_INTERNALS}
    if isinstance(value, type | enum.Enum) or inspect.isroutine(value) or inspect.ismodule(value):
        return None
    return getattr(value, "__dict__", None)


def reachable(root: Any, skip: Iterable[Any]) -> list[Any]:
    """Every object within `root`, once, in a fixed order."""
    seen, found = {id(value) for value in skip}, [root]
    for value in found:
        if isinstance(value, dict):
            inside: Iterable[Any] = value.values()
        elif isinstance(value, list | tuple | collections.deque):
            inside = value
        else:
            inside = () if isinstance(value, Tensor | Optimizer) else (_fields(value) or {}).values()
        for item in inside:
            if id(item) not in seen:
                seen.add(id(item))
                found.append(item)
    return found


def capture(root: Any, skip: Iterable[Any]) -> State:
    """A copy of all the state within `root`, apart from the objects in `skip`."""
    tensors: list[Tensor] = []
    skipped = {id(value): place for place, value in enumerate(skip)}
    seen: dict[int, tuple[int, Any]] = {}  # holds the object, so that its id is not reused

    def keep(tensor: Tensor) -> int:
        tensors.append(tensor.detach().clone(memory_format=torch.contiguous_format))
        return len(tensors) - 1

    def node(value: Any) -> list[Any]:
        if value is None or type(value) in (bool, int, float, str):
            return ["plain", value]
        if isinstance(value, np.generic):
            return ["scalar", [value.dtype.str, value.item()]]
        if id(value) in skipped:
            return ["skipped", skipped[id(value)]]
        if isinstance(value, tuple):
            return ["tuple", [node(item) for item in value]]
        if id(value) in seen:
            return ["same", seen[id(value)][0]]
        seen[id(value)] = len(seen), value
        if isinstance(value, Tensor):
            trainable = value.is_leaf and value.requires_grad
            gradient = keep(value.grad) if trainable and value.grad is not None else None
            return ["tensor", [keep(value), value.device.type == "cpu", trainable, gradient]]
        if isinstance(value, np.ndarray):
            return [
                "array",
                [value.dtype.str, value.shape, keep(torch.tensor(np.frombuffer(value.tobytes(), np.uint8)))],
            ]
        if isinstance(value, torch.Generator):
            return ["stream", node(value.get_state())]
        if isinstance(value, random.Random):
            return ["stream", node(value.getstate())]
        if isinstance(value, np.random.RandomState):
            return ["stream", node(value.get_state(legacy=False))]
        if isinstance(value, np.random.Generator):
            return ["stream", node(value.bit_generator.state)]
        if isinstance(value, dict):
            return ["dict", [[node(key), node(item)] for key, item in value.items()]]
        for name, kind in _SEQUENCES.items():
            if isinstance(value, kind):
                return [name, [node(item) for item in value]]
        if isinstance(value, Iterator):
            raise TypeError(
                f"a method's state cannot hold a {type(value).__name__}: keep a list and a position"
            )
        fields = _fields(value)
        if fields is None:
            return ["constant", type(value).__name__]
        return ["object", [type(value).__name__, {key: node(item) for key, item in fields.items()}]]

    return State(node(root), tensors)


def restore(root: Any, skip: Sequence[Any], state: State, device: torch.device) -> None:
    """Raises `CannotRestore` if the state has an object that `root` lacks and that is not plain data."""
    done: list[Any] = []
    filled: set[int] = set()

    def tensor(current: Any, index: int, on_cpu: bool, trainable: bool, gradient: int | None) -> Tensor:
        saved = state.tensors[index]
        fits = isinstance(current, Tensor) and (current.shape, current.dtype) == (saved.shape, saved.dtype)
        if fits and current.is_leaf and 0 not in current.stride():
            current.detach().copy_(saved)
        else:
            current = saved.to("cpu" if on_cpu else device, copy=True)
        current.requires_grad_(trainable)
        current.grad = None if gradient is None else torch.empty_like(current).copy_(state.tensors[gradient])
        return current

    def items(current: Any, nodes: list[Any]) -> list[Any]:
        old = list(current) if isinstance(current, list | tuple | collections.deque) else []
        return [fill(old[at] if at < len(old) else None, item) for at, item in enumerate(nodes)]

    def fill(current: Any, node: list[Any]) -> Any:
        kind, content = node
        if kind == "plain":
            return content
        if kind == "scalar":
            return np.dtype(content[0]).type(content[1])
        if kind == "skipped":
            return skip[content]
        if kind == "same":
            return done[content]
        if kind == "tuple":
            made = items(current, content)
            return (
                getattr(type(current), "_make", type(current))(made)
                if isinstance(current, tuple)
                else tuple(made)
            )
        if id(current) in filled and kind != "constant":  # two names for one object, which have since parted
            current = None
        place = len(done)
        if kind == "tensor":
            current = tensor(current, *content)
        elif kind == "array":
            current = np.frombuffer(state.tensors[content[2]].numpy(), content[0]).reshape(content[1]).copy()
        elif kind == "dict" or kind in _SEQUENCES:
            container = _SEQUENCES.get(kind, dict)
            current = current if isinstance(current, container) else container()
        elif current is None or (kind == "object" and type(current).__name__ != content[0]):
            name = {"stream": "random generator", "object": content[0]}.get(kind, content)
            raise CannotRestore(f"the method made a {name} while training; make it in `setup` instead")
        done.insert(place, current)
        filled.add(id(current))
        if kind == "dict":
            pairs = [(key := fill(None, saved), fill(current.get(key), item)) for saved, item in content]
            current.clear()
            for key, item in pairs:
                current[key] = item
        elif kind in _SEQUENCES:
            made = items(current, content)
            current.clear()
            (current.update if kind == "set" else current.extend)(made)
        elif kind == "stream":
            _set_stream(current, fill(None, content))
        elif kind == "object":
            fields = _fields(current) or {}
            made_fields = {key: fill(fields.get(key), item) for key, item in content[1].items()}
            if isinstance(current, Optimizer):
                _match_layouts(current)
            else:
                for key in set(fields) - set(made_fields):
                    del vars(current)[key]
                vars(current).update(made_fields)
        return current

    fill(root, state.tree)


def _set_stream(stream: Any, value: Any) -> None:
    if isinstance(stream, random.Random):
        stream.setstate(value)
    elif isinstance(stream, np.random.Generator):
        stream.bit_generator.state = value
    else:
        stream.set_state(value)


def _match_layouts(optimizer: Optimizer) -> None:
    """Fused optimisers walk a parameter and its moments as flat memory, so their layouts must agree."""
    for parameter, moments in optimizer.state.items():
        for key, value in moments.items():
            if (
                isinstance(value, Tensor)
                and value.shape == parameter.shape
                and value.stride() != parameter.stride()
            ):
                moments[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
