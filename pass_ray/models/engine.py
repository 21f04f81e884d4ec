"""Inference: the fastest runtime and precision for a device that keep a network's results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pass_ray.io.images import Size
from pass_ray.messages import JobError, require, say
from pass_ray.models import openvino_library, openvino_runtime
from pass_ray.models.network_source import NetworkSource
from pass_ray.models.openvino_runtime import Conversion, OpenVinoRunner
from pass_ray.models.precision_check import LEAST_AGREEMENT, Patches, agreement

if TYPE_CHECKING:
    from pass_ray.models.backbone import Network

FEWEST_CONVERTED = 1_000_000  # Converting a network of fewer parameters costs more than it saves.
# The pixels and the patches in a batch, at most: what stays in a CPU's cache, or fills a GPU.
_CPU_BATCH = (224 * 224, 16)
_GPU_BATCH = (64 * 224 * 224, 512)


@dataclass
class _Prepared:
    """A network that is ready for patches of one size."""

    run: Callable[[np.ndarray], np.ndarray]
    batch: int
    expected: np.ndarray | None = None
    """What float32 gives for our own patches, if the network was converted."""


class Engine:
    """Applies a network. Each patch's result is the same whichever others are given with it.

    Args:
        network: A classifier or an encoder, whose weights will not change.
        device: "cpu", or a CUDA device.
        precision: "auto" is 16 bits if the device has them, and "int8" is for CPUs. Each gives
            way to the next best if it falls short of float32 on real tissue. "full" is float32.
            "float32", "bfloat16", "float16" and "qint8" are for a choice that `choose` has
            already made, and are used unchecked.
        batch_size: The most patches to take at once. It is halved whenever memory runs out.
        sample: Some tens of uint8 patches like those to come, to check on and to calibrate int8.
            Without them a picture of tissue that comes with scikit-image serves, less well.

    Raises:
        InputError: If `precision` or `batch_size` is none of those.
    """

    def __init__(
        self,
        network: "Network | NetworkSource",
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int | None = None,
        sample: Sequence[np.ndarray] = (),
    ) -> None:
        require(
            precision in ("auto", "full", "int8", "float32", *LEAST_AGREEMENT),
            f"The precision must be auto, full or int8, not {precision!r}.",
        )
        require(batch_size is None or batch_size >= 1, "The batch size must be at least 1.")
        self.source = network if isinstance(network, NetworkSource) else NetworkSource.of(network)
        self._device = str(device)
        self._wanted = "float32" if precision == "full" else precision
        self._batch_size = batch_size
        self._patches = Patches(sample)
        self._chosen: dict[Size, str] = {}
        self._prepared: dict[tuple[Size, str], _Prepared] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": {}}

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """(N, outputs) float32 for one or more (H, W, 3) patches: uint8, or floats from 0 to 255.

        Raises:
            JobError: If one patch does not fit in memory, or the device lacks a chosen precision.
        """
        return self._apply(self.prepare_for(images), images)

    def prepare_for(self, images: np.ndarray) -> _Prepared:
        """Convert, check and compile the network for such patches, if that is still to do."""
        size = (images.shape[2], images.shape[1])
        if size not in self._chosen:
            self._chosen[size] = self.choose([size])
        precision = self._chosen[size]
        if precision == "qint8" and images.dtype != np.uint8:
            precision = "float32"  # Noise goes beyond the ranges that int8 was calibrated for.
        return self._prepare(size, precision)

    def choose(self, sizes: Iterable[Size]) -> str:
        """The precision for inputs of all these sizes. Give it to every engine of a job."""
        sizes = list(sizes)
        if self._wanted not in ("auto", "int8"):
            return self._wanted
        candidates = self._reduced_precisions() if self._is_worth_reducing() else []
        if self._wanted == "int8" and self._can_convert():
            candidates.insert(0, "qint8")
        elif self._wanted == "int8":
            say("int8 is only for CPUs, with OpenVINO. Using --precision auto.")
        for precision in candidates:
            least = min(self._agreement(size, precision) for size in sizes)
            if least >= self._patches.least_agreement(precision):
                return precision
            say(
                f"{self.source.spec.name} will not run in {precision}, where its cosine to float32 "
                f"is only {least:.4f}."
            )
        return "float32"

    def _is_worth_reducing(self) -> bool:
        return self._wanted == "int8" or self.source.parameters >= FEWEST_CONVERTED

    def _can_convert(self) -> bool:
        return self._device == "cpu" and openvino_library.is_installed()

    def _reduced_precisions(self) -> list[str]:
        if self._can_convert():
            return openvino_runtime.reduced_precisions()
        from pass_ray.models import torch_runtime

        return torch_runtime.reduced_precisions(self._device)

    def _agreement(self, size: Size, precision: str) -> float:
        prepared = self._prepare(size, precision)
        if precision == "qint8" and prepared.expected is None:
            return 0.0  # It did not convert.
        patches = self._patches.for_check(size)
        expected = prepared.expected
        if expected is None or len(self._patches.sample):
            expected = self._apply(self._in_torch("float32", len(patches)), patches)
        return agreement(self._apply(prepared, patches), expected, bool(self.source.classes))

    def _prepare(self, size: Size, precision: str) -> _Prepared:
        if (size, precision) not in self._prepared:
            self._require_available(precision)
            pixels, most = _CPU_BATCH if self._device == "cpu" else _GPU_BATCH
            batch = min(max(pixels // (size[0] * size[1]), 1), most)
            if self._batch_size:
                batch = min(batch, self._batch_size) if self._device == "cpu" else self._batch_size
            converted = self._in_openvino(size, precision, batch)
            self._prepared[size, precision] = converted or self._in_torch(precision, batch)
        return self._prepared[size, precision]

    def _require_available(self, precision: str) -> None:
        if precision == "qint8":
            is_available = self._can_convert()
        else:
            is_available = precision == "float32" or precision in self._reduced_precisions()
        if not is_available:
            raise JobError(
                f"This run computes in {precision}, which a worker's device lacks. "
                "Use the hardware that it began on, or start again with --precision full."
            )

    def _in_openvino(self, size: Size, precision: str, batch: int) -> _Prepared | None:
        int8 = precision == "qint8"
        if not (self._can_convert() and (int8 or self.source.parameters >= FEWEST_CONVERTED)):
            return None
        calibration = self._patches.for_calibration(size) if int8 else None
        conversion = Conversion(self.source, size, batch, calibration)
        if not conversion.graph:
            return None
        return _Prepared(OpenVinoRunner(conversion, precision), batch, conversion.expected)

    def _in_torch(self, precision: str, batch: int) -> _Prepared:
        from pass_ray.models.torch_runtime import TorchRunner

        precision = "float32" if precision == "qint8" else precision
        return _Prepared(TorchRunner(self.source.network, self._device, precision), batch)

    def _apply(self, prepared: _Prepared, images: np.ndarray) -> np.ndarray:
        """Every batch is padded to one shape, since another would round its sums differently."""
        found = []
        start = 0
        while start < len(images):
            batch = images[start : start + prepared.batch]
            count = len(batch)
            if count < prepared.batch:
                batch = np.pad(batch, [(0, prepared.batch - count), (0, 0), (0, 0), (0, 0)])
            try:
                found.append(prepared.run(batch)[:count])
                start += count
            except MemoryError:
                if prepared.batch == 1 or isinstance(prepared.run, OpenVinoRunner):
                    raise JobError(
                        f"{self.source.spec.name} does not fit in memory. Use fewer --workers."
                    ) from None
                prepared.batch //= 2
        return np.concatenate(found)
