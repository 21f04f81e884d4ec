"""The optimisation of one network, alone or as one rank of an initialised process group."""

import json
from collections.abc import Callable
from typing import cast

import numpy as np
import safetensors.torch
import torch
from torch import distributed, nn
from torch.nn.functional import cross_entropy

from pass_ray.kernels.seeds import generator
from pass_ray.models.backbone import Network
from pass_ray.models.pretrained import portable
from pass_ray.settings.train import TrainSettings
from pass_ray.training.autocast import training_dtype
from pass_ray.training.history import best_epoch
from pass_ray.training.loader import TrainingBatches
from pass_ray.training.mixing import BatchMixer
from pass_ray.training.recipes import Recipe
from pass_ray.training.shared_batch_norm import share_batch_statistics

Tensors = dict[str, torch.Tensor]


class Trainer:
    """Trains `network`, and keeps the `history` of its epochs and the `best` weights so far.

    Several workers compute what one would, to rounding. Only dropout, in a network that has it,
    is drawn by each worker for itself.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        settings: TrainSettings,
        device: torch.device,
        compile_model: bool = False,
    ) -> None:
        self._recipe = recipe
        self._settings = settings
        self._device = device
        shared = distributed.is_initialized()
        self.rank = distributed.get_rank() if shared else 0
        self.workers = distributed.get_world_size() if shared else 1
        self.network = network.to(device)
        self.history: list[dict[str, float]] = []
        self.best: Tensors = {}
        self._forward: Callable[[torch.Tensor], torch.Tensor] = network.backbone
        if self.workers > 1:
            share_batch_statistics(network.backbone)
            self._forward = nn.parallel.DistributedDataParallel(network.backbone)
        if compile_model:
            self._forward = torch.compile(self._forward)
        self._optimiser = torch.optim.Adam(
            network.parameters(), betas=(0.9, 0.999), eps=1e-8, fused=True
        )
        self._half = training_dtype(network, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._half == torch.float16)
        classes = cast(int, network.backbone.num_classes)
        self._mix = BatchMixer(
            settings.method,
            classes,
            network.normalise,
            settings.batch_size,
            self.rank,
            self.workers,
        )
        torch.backends.cudnn.benchmark = True

    def train_epoch(self, batches: TrainingBatches, threads: int = 1) -> float:
        """Train the next epoch, and return its mean loss over all workers."""
        epoch = len(self.history)
        settings = self._settings
        peak = settings.learning_rate or self._recipe.learning_rate
        torch.manual_seed(generator(settings.seed, "torch", epoch, self.rank).integers(2**63))
        self.network.train()
        total = torch.zeros((), device=self._device)  # Read once, so that a GPU never waits.
        shares = batches.epoch(epoch, self.rank, self.workers, threads)
        for step, (images, targets) in enumerate(shares):
            fraction = self._recipe.schedule(epoch, (step + 0.5) / batches.steps, settings.epochs)
            self._optimiser.param_groups[0]["lr"] = peak * fraction
            rng = generator(settings.seed, "mixing", epoch, step)
            total += self._step(*self._mix(self._on_device(images), self._on_device(targets), rng))
        if self.workers > 1:
            distributed.all_reduce(total)
        return total.item() / self.workers / batches.steps

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self._device.type != "cuda":
            return tensor
        return tensor.pin_memory().to(self._device, non_blocking=True)

    def _step(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self._device.type, self._half, enabled=self._half is not None):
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
        """End an epoch, and keep its weights if `best_epoch` chooses it by `scores`."""
        self.history.append({"epoch": len(self.history) + 1, **scores})
        if best_epoch(self.history) == len(self.history):
            self.best = portable(self.network.state_dict())

    def checkpoint(self) -> bytes:
        tensors = {f"now/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in moments.items()}
        progress = json.dumps([self.history, self._scaler.state_dict()]).encode()
        tensors["progress/json"] = torch.frombuffer(bytearray(progress), dtype=torch.uint8)
        return safetensors.torch.save(portable(tensors))

    def restore(self, checkpoint: bytes) -> None:
        sections: dict[str, Tensors] = {}
        for key, value in safetensors.torch.load(checkpoint).items():
            section, name = key.split("/", 1)
            sections.setdefault(section, {})[name] = value
        self.network.load_state_dict(sections.pop("now"))
        self.best = sections.pop("best")
        self.history, scaler = json.loads(sections.pop("progress")["json"].numpy().tobytes())
        if scaler:
            self._scaler.load_state_dict(scaler)
        parameters = list(self.network.parameters())
        state = {}
        for index, moments in sections.items():
            # Fused Adam walks memory in order, so moments must be laid out as their parameter is.
            like = parameters[int(index)]
            state[int(index)] = {
                name: value if name == "step" else torch.empty_like(like).copy_(value)
                for name, value in moments.items()
            }
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
