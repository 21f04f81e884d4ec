"""Converting a torch network for OpenVINO, at one input shape, into one file."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from timm.models.vision_transformer import Block, VisionTransformer

from pass_ray.io.images import Size
from pass_ray.models.backbone import Network
from pass_ray.models.openvino_library import import_quietly, without_telemetry
from pass_ray.models.openvino_runtime import compile_model
from pass_ray.models.precision_check import Patches, agreement
from pass_ray.models.torch_runtime import TorchRunner

_LEAST_FAITHFUL = 0.9999


def write_conversion(
    network: Network, size: Size, batch: int, calibration: np.ndarray | None, path: str
) -> None:
    """Write the file that `Conversion` reads. If the network won't convert, it has no graph."""
    in_float32 = TorchRunner(network, "cpu", "float32")
    patches = Patches().for_check(size)
    tensors = {"expected": np.concatenate([in_float32(patch[None]) for patch in patches])}
    with tempfile.TemporaryDirectory(prefix="pass-ray-") as folder:
        graph = Path(folder, "network.xml")
        try:
            with without_telemetry(), _silenced():
                model = _converted(network, size, batch)
                _require_faithful(model, patches, tensors["expected"], network.classes)
                if calibration is not None:
                    model = _quantised(model, calibration, batch)
                import_quietly("openvino").save_model(model, graph, compress_to_fp16=False)
        except (MemoryError, OSError, ImportError):
            raise  # These may pass, so they must not be kept as the answer.
        except Exception as error:  # The tracer, OpenVINO and NNCF each raise their own kinds.
            safetensors.numpy.save_file(tensors, path, {"error": str(error)[:500]})
            return
        tensors["weights"] = np.memmap(graph.with_suffix(".bin"), mode="r")
        safetensors.numpy.save_file(tensors, path, {"graph": graph.read_text()})


def _converted(network: Network, size: Size, batch: int) -> Any:
    example = torch.zeros(batch, size[1], size[0], 3)
    with _class_token_alone_at_last(network.backbone):
        return import_quietly("openvino").convert_model(
            network, example_input=example, input=list(example.shape)
        )


def _require_faithful(model: Any, patches: np.ndarray, expected: np.ndarray, classes: int) -> None:
    """Tracing can go wrong in silence, as when a network branches on its input."""
    shape = list(model.input().shape)
    batch = np.resize(patches, shape).astype(np.float32)
    found = compile_model(model, "float32")(batch)[0][: len(expected)]
    if agreement(found, expected[: len(found)], bool(classes)) < _LEAST_FAITHFUL:
        raise ValueError("The converted network gives other results.")


class _ClassTokenBlock(torch.nn.Module):
    """A ViT's last block, without the perceptron on the tokens that nothing will read."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        block = self.block
        token = tokens[:, :1] + block.ls1(block.attn(block.norm1(tokens))[:, :1])
        return token + block.ls2(block.mlp(block.norm2(token)))


@contextmanager
def _class_token_alone_at_last(model: Any) -> Iterator[None]:
    """This spares a twentieth of a ViT of 12 blocks, whose speed the multiplications bound."""
    is_plain = type(model) is VisionTransformer and type(model.blocks[-1]) is Block
    if not (is_plain and model.global_pool == "token"):
        yield
        return
    last = model.blocks[-1]
    model.blocks[-1] = _ClassTokenBlock(last)
    try:
        yield
    finally:
        model.blocks[-1] = last


def _quantised(model: Any, patches: np.ndarray, batch: int) -> Any:
    nncf = import_quietly("nncf")
    count = -(-len(patches) // batch)
    patches = np.resize(patches, (count * batch, *patches.shape[1:])).astype(np.float32)
    operations = {node.get_type_name() for node in model.get_ops()}
    has_attention = operations & {"ScaledDotProductAttention", "Softmax"}
    return nncf.quantize(
        model,
        nncf.Dataset(np.split(patches, count)),
        subset_size=count,
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
    )


@contextmanager
def _silenced() -> Iterator[None]:
    """The tracer warns of each shape that it fixes, as we mean it to. NNCF logs and draws bars."""
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        before = logging.root.manager.disable
        logging.disable(max(before, logging.WARNING))
        try:
            yield
        finally:
            logging.disable(before)
