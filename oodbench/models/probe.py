"""Try a timm model on the dataset's images before any training, and note what planning needs."""

from dataclasses import replace
from typing import Any

import timm
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from oodbench import plugins
from oodbench.data.dataset import array_digest
from oodbench.errors import UsageError, explain, unknown
from oodbench.models import zoo  # noqa: F401  (registers the authors' network)
from oodbench.models.batchnorm import batchnorm_layers
from oodbench.models.classifier import Classifier, create_network
from oodbench.models.spec import ModelSpec, family_width
from oodbench.protocol.hashing import digest
from oodbench.snapshots import take_snapshot

GROUP = "oodbench.models"


def model_names() -> list[str]:
    return sorted({*timm.list_models(), *plugins.installed(GROUP)})


def probe_model(name: str, pretrained: bool, image_shape: tuple[int, int, int]) -> ModelSpec:
    name = _registered_name(name)
    height, width, channels = image_shape
    spec = ModelSpec(name, pretrained, image_shape, False, 0, "")
    with torch.random.fork_rng(devices=[]):
        try:
            network = create_network(name, pretrained, channels=3 if pretrained else channels, size=None)
        except Exception as error:
            what = (
                f"the pretrained weights of {name} could not be loaded"
                if pretrained
                else f"{name} cannot be built"
            )
            raise UsageError(f"{explain(error)}\n{what}.") from error
        patch = _patch_size(network)
        spec = replace(spec, padding=(-height % patch[0], -width % patch[1]))
        try:
            model = Classifier(spec, categories=2, load_weights=False)
            with torch.no_grad(), FlopCounterMode(display=False) as counter:
                model(torch.rand(2, channels, height, width))
        except Exception as error:
            raise UsageError(
                f"{name} cannot take images of {height} x {width}: {explain(error)}\n"
                "Choose another model, or another size with --image-size."
            ) from error
    own = not family_width(name) and not _entrypoint(name).__module__.startswith("timm.")
    code = take_snapshot(_entrypoint(name)) if own else None
    weights = [tensor.float().numpy() for tensor in network.state_dict().values()] if pretrained else []
    return replace(
        spec,
        has_batchnorm=bool(batchnorm_layers(model)),
        multiply_adds=counter.get_total_flops() / 4,
        digest=digest(name, code.digest if code else timm.__version__, array_digest(*weights)),
        code=code,
    )


def _entrypoint(name: str) -> Any:
    return timm.models.model_entrypoint(name)


def _registered_name(name: str) -> str:
    """Load whatever provides the model, and give the name under which timm knows it."""
    if name.endswith(".py") or name in plugins.installed(GROUP):
        before = {known: _entrypoint(known).__module__ for known in timm.list_models()}
        if name.endswith(".py"):
            module = plugins.import_file(name).__name__
            found = [known for known in timm.list_models() if _entrypoint(known).__module__ == module]
        else:
            plugins.load_installed(GROUP, name)
            found = [name] if timm.is_model(name) else []
        if taken := [known for known, owner in before.items() if _entrypoint(known).__module__ != owner]:
            raise UsageError(f"{name} registers the model {taken[0]!r}, but that name is taken. Rename it.")
        if len(found) != 1:
            raise UsageError(
                f"{name} must register one model with timm.models.register_model, not {len(found)}."
            )
        return found[0]
    if not family_width(name) and not timm.is_model(name):
        raise unknown("model", name, model_names())
    return name


def _patch_size(network: nn.Module) -> tuple[int, ...]:
    """A first layer that cuts the image into patches drops, in silence, the pixels that do not fill one."""
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is not None and first.kernel_size == first.stride and first.padding == (0, 0):
        return first.stride
    return 1, 1
