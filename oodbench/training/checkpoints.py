"""A training's state on disk, as one safetensors file."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from oodbench.locations import write_atomically
from oodbench.training.device import on_host
from oodbench.training.state import State


def save(path: Path, state: State, notes: dict[str, Any]) -> None:
    tensors = {str(index): tensor for index, tensor in enumerate(on_host(state.tensors))}
    header = {"format": "1", "tree": json.dumps(state.tree), "notes": json.dumps(notes)}
    write_atomically(path, safetensors.torch.save(tensors, header))


def read_notes(path: Path) -> dict[str, Any] | None:
    """None if the file is damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return json.loads(file.metadata()["notes"])
    except safetensors.SafetensorError:
        return None


def read_state(path: Path) -> State:
    with safetensors.safe_open(path, "pt") as file:
        tensors = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
        return State(json.loads(file.metadata()["tree"]), tensors)
