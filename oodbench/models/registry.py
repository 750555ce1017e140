"""Models by name. The protocols' own network is described without importing torch."""

from oodbench.errors import UsageError
from oodbench.models.spec import BLOCK_WIDTHS, ModelSpec, family_width
from oodbench.protocol.hashing import digest


def describe_model(name: str, pretrained: bool, image_shape: tuple[int, int, int]) -> ModelSpec:
    """Raises `UsageError` if the model does not exist or cannot take images of this shape."""
    width = family_width(name)
    if width is None or min(image_shape[:2]) < 3:
        from oodbench.models.probe import probe_model

        return probe_model(name, pretrained, image_shape)
    if pretrained:
        raise UsageError(f"{name} has no pretrained weights. Name a model that has, as in --model resnet18.")
    pairs = zip((1, *BLOCK_WIDTHS), BLOCK_WIDTHS, strict=False)
    per_position = 9 * width**2 * sum(before * (before + after) for before, after in pairs)
    return ModelSpec(
        name, False, image_shape, True, per_position * image_shape[0] * image_shape[1] / 4, digest(name)
    )
