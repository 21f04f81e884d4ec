"""The optimisation of one network, alone or as one rank of an initialised process group."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import distributed, nn
from torch.nn.functional import cross_entropy
from torchvision.transforms import v2

from pass_ray.kernels.seeds import generator
from pass_ray.models.batches import TrainingBatches
from pass_ray.models.network import Network
from pass_ray.models.recipes import Recipe
from pass_ray.settings.train import TrainSettings

Tensors = dict[str, torch.Tensor]


class Learner:
    """Trains `network`, and keeps the `history` of its epochs and the `best` weights so far."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        settings: TrainSettings,
        device: torch.device,
        compile_model: bool = False,
    ) -> None:
        self._recipe, self._settings, self._device = recipe, settings, device
        self._on_gpu = device.type == "cuda"
        shared = distributed.is_initialized()
        self.rank = distributed.get_rank() if shared else 0
        self.workers = distributed.get_world_size() if shared else 1
        if self._on_gpu and self.workers > 1:
            network.backbone = nn.SyncBatchNorm.convert_sync_batchnorm(network.backbone)
        self.network = network.to(device)
        self.history: list[dict[str, float]] = []
        self.best: Tensors = {}
        self._forward: Callable[[torch.Tensor], torch.Tensor] = network.backbone
        if self.workers > 1:
            self._forward = nn.parallel.DistributedDataParallel(network.backbone)
        if compile_model:
            self._forward = torch.compile(self._forward)
        self._optimiser = torch.optim.Adam(
            network.parameters(), betas=(0.9, 0.999), eps=1e-8, fused=True
        )
        bfloat = not self._on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = torch.bfloat16 if bfloat else torch.float16
        self._scaler = torch.amp.GradScaler(device.type, enabled=not bfloat)
        self._mix = _mixer(settings.method, int(network.backbone.num_classes))  # type: ignore[arg-type]
        torch.backends.cudnn.benchmark = True

    def train_epoch(self, batches: TrainingBatches, threads: int = 1) -> float:
        """Train the next epoch, and return its mean loss over all workers."""
        epoch, settings = len(self.history), self._settings
        peak = settings.learning_rate or self._recipe.learning_rate
        torch.manual_seed(generator(settings.seed, "torch", epoch, self.rank).integers(2**63))
        self.network.train()
        total = torch.zeros((), device=self._device)  # Read once, so that a GPU never waits.
        for step, (images, targets) in enumerate(
            batches.epoch(epoch, self.rank, self.workers, threads)
        ):
            share = self._recipe.schedule(epoch, (step + 0.5) / batches.steps, settings.epochs)
            self._optimiser.param_groups[0]["lr"] = peak * share
            total += self._step(self._on_device(images), self._on_device(targets))
        if self.workers > 1:
            distributed.all_reduce(total)
            for buffer in self.network.buffers():  # Each rank scores with rank 0's statistics.
                distributed.broadcast(buffer, 0)
        return total.item() / self.workers / batches.steps

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self._device, non_blocking=True) if self._on_gpu else tensor

    def _step(self, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        inputs, targets = self._mix(self.network.normalise(images), targets)
        with torch.autocast(self._device.type, self._half, enabled=self._on_gpu):
            logits = self._forward(inputs.contiguous(memory_format=torch.channels_last))
        smoothing = self._recipe.label_smoothing
        loss = cross_entropy(logits.float(), targets, reduction="sum", label_smoothing=smoothing)
        loss = loss * self.workers / self._settings.batch_size  # Workers' shares may be unequal.
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss.detach()

    def record(self, scores: dict[str, float]) -> None:
        """End an epoch. The first with the highest `weighted_f1` is the best."""
        if all(scores["weighted_f1"] > earlier["weighted_f1"] for earlier in self.history):
            self.best = portable(self.network.state_dict())
        self.history.append({"epoch": len(self.history) + 1, **scores})

    def checkpoint(self) -> bytes:
        tensors = {f"now/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in moments.items()}
        notes = json.dumps([self.history, self._scaler.state_dict()]).encode()
        tensors["notes/json"] = torch.frombuffer(bytearray(notes), dtype=torch.uint8)
        return safetensors.torch.save(portable(tensors))

    def restore(self, checkpoint: bytes) -> None:
        sections: dict[str, Tensors] = {}
        for key, value in safetensors.torch.load(checkpoint).items():
            section, name = key.split("/", 1)
            sections.setdefault(section, {})[name] = value
        self.network.load_state_dict(sections.pop("now"))
        self.best = sections.pop("best")
        self.history, scaler = json.loads(sections.pop("notes")["json"].numpy().tobytes())
        if scaler:
            self._scaler.load_state_dict(scaler)
        parameters, state = list(self.network.parameters()), {}
        for index, moments in sections.items():
            # Fused Adam walks memory in order, so moments must be laid out as their parameter is.
            like = parameters[int(index)]
            state[int(index)] = {
                name: value if name == "step" else torch.empty_like(like).copy_(value)
                for name, value in moments.items()
            }
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})


def portable(tensors: Tensors) -> Tensors:
    """Copies that safetensors can save."""
    return {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in tensors.items()
    }


def _mixer(method: str, classes: int) -> Callable[[torch.Tensor, torch.Tensor], Any]:
    """torchvision's controls: CutMix or MixUp on half the batches, erasing on half the images."""
    if method == "cutout":
        erase = v2.RandomErasing()
        return lambda images, targets: (torch.stack([erase(image) for image in images]), targets)
    if method in ("cutmix", "mixup"):
        mix = (v2.CutMix if method == "cutmix" else v2.MixUp)(num_classes=classes)
        return lambda *batch: mix(*batch) if torch.rand(()) < 0.5 else batch
    return lambda *batch: batch
