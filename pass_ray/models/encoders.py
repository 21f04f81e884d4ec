"""Encoders by name, for jobs and for a user's own program."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pass_ray.io import storage
from pass_ray.io.images import Size, resize
from pass_ray.kernels.arrays import as_rgb
from pass_ray.messages import require, require_extra
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor, MclbpDescriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.stored_features import FeatureStore, read_calibration
from pass_ray.settings.common import Precision
from pass_ray.settings.features import DescriptorSettings


class Encoder:
    """Gives patches' feature vectors. `descriptor` says how."""

    def __init__(self, extractor: FeatureExtractor, patch_size: Size | None = None) -> None:
        self.descriptor = extractor.descriptor
        self._extractor = extractor
        self._patch_size = patch_size

    def encode(self, images: Sequence[ArrayLike] | np.ndarray) -> np.ndarray:
        """Describe patches.

        Args:
            images: One or more (H, W, 3) uint8 RGB patches, of any sizes.

        Returns:
            An (N, D) float32 array. A patch's vector does not depend on the others.

        Raises:
            InputError: If there is no patch, or one is not such an array.
        """
        require(len(images), "Give at least one patch to encode.")
        patches = [as_rgb(image) for image in images]
        if self._patch_size:
            patches = [resize(patch, self._patch_size) for patch in patches]
        return self._extractor.encode(patches)


def load_encoder(
    name: storage.PathLike,
    weights: storage.PathLike = "pretrained",
    *,
    device: str = "cpu",
    precision: Precision = "auto",
    batch_size: int | None = None,
    sample: Sequence[ArrayLike] = (),
    **settings: Any,
) -> Encoder:
    """Get a frozen encoder. This needs no Ray.

    Args:
        name: Anything that `--descriptor` takes. Or the OUT of `features`, for the very encoder
            that made it, with no need of the hub.
        weights: "pretrained", "random", or the path of a weights file.
        device: "cpu", or a CUDA device.
        precision: "auto", "full" or "int8", as for `--precision`.
        batch_size: The most patches that the network takes at once.
        sample: Some tens of your patches, to check the precision on and to calibrate int8.
        **settings: `mean`, `std`, `encoder_size`, `encoder_pooling`, `layers`, `turns` or
            `pooling`, as in `FeatureSettings`.

    Returns:
        An object whose `encode(images)` is (N, D) float32.

    Raises:
        InputError: If the name is unknown, or the weights can't be had or do not fit it.
    """
    name = str(name)
    weights = str(weights)
    patches = [as_rgb(image) for image in sample]
    if store := FeatureStore.open(name if storage.is_remote(name) else storage.absolute(name)):
        require(
            weights == "pretrained" and not settings,
            f"{name} holds its own encoder, so give it no weights or settings.",
        )
        config = store.config
        stored = {"float32": "full", "qint8": "int8"}.get(config.precision, "auto")
        patches = read_calibration(store.calibration_file) or patches
        chosen = stored if precision == "auto" else precision
        extractor = FeatureExtractor(
            config.descriptor, store.encoder_file or {}, device, chosen, batch_size, patches
        )
        return Encoder(extractor, config.size)
    descriptor = resolve_descriptor(
        DescriptorSettings(descriptor=name, weights=weights, precision=precision, **settings)
    )
    tensors = {}
    if isinstance(descriptor, EncoderDescriptor):
        from pass_ray.models.pretrained import first_weights

        first = first_weights(descriptor.backbone, 0, (descriptor.size,) * 2, weights)
        tensors = {key: value.numpy() for key, value in first.items()}
    return Encoder(FeatureExtractor(descriptor, tensors, device, precision, batch_size, patches))


def resolve_descriptor(settings: DescriptorSettings) -> Descriptor:
    """What `settings` name. Raises InputError as `resolve_backbone` does."""
    if settings.descriptor is None or settings.descriptor == "mclbp":
        require(
            settings.turns == 1 and not (settings.encoder_pooling or settings.layers),
            "--turns, --layers and --encoder-pooling are for encoders. Give a --descriptor.",
        )
        return MclbpDescriptor(pooling=settings.pooling, denoiser=settings.denoiser)
    require(
        not get_close_matches(settings.descriptor.lower(), ["mclbp"], cutoff=0.75),
        f"There is no descriptor named {settings.descriptor!r}. Did you mean mclbp?",
    )
    require_extra("train", "torch", "timm")
    from pass_ray.models.backbone_names import resolve_backbone

    backbone = resolve_backbone(
        settings.descriptor, settings.weights, settings.mean or None, settings.std or None
    )
    pooling = settings.encoder_pooling or backbone.pooling
    return EncoderDescriptor(
        backbone=replace(backbone, pooling=pooling, layers=settings.layers),
        size=settings.encoder_size,
        denoiser=settings.denoiser,
        turns=settings.turns,
    )
