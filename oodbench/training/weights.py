"""A trained model on disk. Its answer to a fixed image shows whether a rebuilt network is the same one."""

import json
import math
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from oodbench.locations import write_atomically
from oodbench.models.classifier import Classifier

TOLERANCE = 0.01  # of the largest logit; far above the rounding of any device in float32


@torch.no_grad()
def answer_of(model: Classifier, image_shape: tuple[int, int, int]) -> Tensor:
    """The logits of a model in inference mode, on the CPU."""
    like = next(model.parameters())
    image = (torch.arange(math.prod(image_shape)).square() % 251 / 250).view(1, *image_shape)
    with torch.autocast(like.device.type, enabled=False):
        return model(image.permute(0, 3, 1, 2).to(like))[0].cpu()


def save_weights(path: Path, weights: dict[str, Tensor], answer: Tensor) -> None:
    write_atomically(path, safetensors.torch.save(weights, {"answer": json.dumps(answer.tolist())}))


def restore(model: Classifier, path: Path, image_shape: tuple[int, int, int]) -> bool:
    """Load a file into a model in inference mode. False if it was trained as another network."""
    with safetensors.safe_open(path, "pt") as file:
        stored = (file.metadata() or {}).get("answer")
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError:
        return False
    if stored is None:
        return True
    found = answer_of(model, image_shape)
    if not found.equal(answer_of(model, image_shape)):  # a random network cannot be told
        return True
    expected = torch.tensor(json.loads(stored))
    return torch.allclose(found, expected, rtol=0, atol=TOLERANCE * expected.abs().max().item())
