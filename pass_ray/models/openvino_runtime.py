"""Running a network in OpenVINO, which on a CPU is twice as fast as torch at any precision."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
from safetensors import safe_open

from pass_ray.data.patches import pixel_digest
from pass_ray.io.cache import kept_file
from pass_ray.io.images import Size
from pass_ray.models.network_source import NetworkSource
from pass_ray.models.openvino_library import import_quietly
from pass_ray.version import __version__

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
_CONVERTERS = ("openvino", "nncf", "torch", "timm", "transformers")


@cache
def _core() -> Any:
    return import_quietly("openvino").Core()


def reduced_precisions() -> list[str]:
    """The 16-bit type that this CPU computes in, if it has one."""
    native = _core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return [name for name, short in _TYPES.items() if short == native != "f32"]


def compile_model(model: Any, precision: str) -> Any:
    # Pinning would put every worker on the first core.
    options: dict[str, object] = {"ENABLE_CPU_PINNING": False}
    if precision in _TYPES:  # What int8 leaves in floats takes the CPU's fastest type.
        options["INFERENCE_PRECISION_HINT"] = _TYPES[precision]
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():  # Ray sets it in workers.
        options["INFERENCE_NUM_THREADS"] = int(threads)
    return _core().compile_model(model, "CPU", options)


class Conversion:
    """A network for batches of one shape. It is made once on a machine, and kept in the cache."""

    def __init__(
        self, source: NetworkSource, size: Size, batch: int, calibration: np.ndarray | None
    ) -> None:
        """It is quantised to int8 if there are patches for `calibration`."""

        def write(path: str) -> None:
            from pass_ray.models.openvino_conversion import write_conversion

            write_conversion(source.network, size, batch, calibration, path)

        patches = None if calibration is None else pixel_digest(calibration)
        name = repr((source.fingerprint, size, batch, patches, _versions()))
        try:
            self._read(kept_file(name, ".openvino", 4 * source.parameters, write))
        except OSError:  # The cache is read-only or full.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                write(path := os.path.join(folder, "network"))
                self._read(path)

    def _read(self, path: str) -> None:
        with safe_open(path, "numpy") as file:
            self.expected: np.ndarray = file.get_tensor("expected")
            """What torch gives in float32 for our own patches."""
            self.graph: str | None = file.metadata().get("graph")
            """None if the network does not convert."""
            length = file.get_slice("weights").get_shape()[0] if self.graph else 0
        # Safetensors puts single bytes last. A mapping is shared by all of a node's workers.
        content = np.memmap(path, mode="c")
        self.weights = content[len(content) - length :]


class OpenVinoRunner:
    """Gives (N, outputs) float32 for (N, H, W, 3) levels, in the conversion's own shape."""

    def __init__(self, conversion: Conversion, precision: str) -> None:
        self._weights = import_quietly("openvino").Tensor(conversion.weights, shared_memory=True)
        model = _core().read_model(str(conversion.graph).encode(), self._weights)
        self._compiled = compile_model(model, precision)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        request = self._compiled.create_infer_request()  # One serves only one thread at a time.
        outputs: np.ndarray = request.infer(images.astype(np.float32), share_inputs=True)[0]
        return outputs


@cache
def _versions() -> list[str]:
    versions = [__version__]
    for library in _CONVERTERS:
        with suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(library))
    return versions
