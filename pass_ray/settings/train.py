from dataclasses import dataclass
from typing import Literal

from pass_ray.messages import require
from pass_ray.settings.common import (
    Precision,
    RunOptions,
    require_range,
    require_several,
    require_stitching,
)
from pass_ray.settings.data import DataSettings

Method = Literal["none", "rec", "slic", "oversample", "cutmix", "mixup", "cutout"]
RecipeName = Literal["paper", "robust", "frozen"]
STITCHING = ("rec", "slic")
FROZEN = "frozen"
DEFAULT_BACKBONES = ("efficientnet_b0", "resnet50")  # The stitching paper's.
DEFAULT_ENCODER = "vit_small_patch16_224.dino"


@dataclass(frozen=True, kw_only=True)
class LearningSettings(DataSettings):
    """What a single training and a sweep have in common."""

    per_class: int | Literal["balance"] = 600
    """How many rows any method but none adds to each class, or balance."""
    size: int | None = None
    """The side that patches are resized to. By default the commonest size, at most 512."""
    epochs: int = 50
    """Passes over the training rows. The best on validation is kept."""
    learning_rate: float | None = None
    """The peak rate. By default the recipe's: 1e-4 for paper, and 1e-3 for robust."""
    batch_size: int = 32
    """Rows in each step, over all workers together."""
    steps: int | None = None
    """Batches in each epoch. By default, enough to see every training row once."""
    folds: int | None = None
    """Cross-validate over this many folds of whole groups, in place of DATA's splits. The saved
    model is then fitted on all rows."""
    train_per_class: int | None = None
    """Train on at most this many original patches a class, drawn by the seed."""
    weights: str = "pretrained"
    """pretrained (timm's, downloaded once), random, or the path of a weights file."""
    mean: tuple[float, ...] = ()
    """The mean of red, green and blue, from 0 to 1, that a --weights file expects. A preset, a
    timm tag or a config.json beside the file can say so instead."""
    std: tuple[float, ...] = ()
    """Their standard deviations, likewise."""
    encoder_size: int | None = None
    """For frozen: the side at which the encoder sees a patch. By default 224, or for the default
    encoder the patch's own side, from 96 to 224."""
    layers: tuple[int, ...] = ()
    """For frozen: the encoder's blocks, from 1, whose outputs are joined. By default its usual
    output, or for the default encoder 4, 6 and 8."""
    turns: int | None = None
    """For frozen: average each patch's features over 1, 4 or 8 of the square's symmetries."""
    precision: Precision = "auto"
    """For frozen: as for features."""
    ordered: tuple[str, ...] = ()
    """All the classes from low to high, for kappa. Classes that are whole numbers need no list."""
    mpp: float | None = None
    """The µm/px of the patch files, in place of any in the manifest. The model then knows its
    field."""
    seed: int = 0
    """Chooses the hold-out, the subsample, donors, order and augmentation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_stitching(self)
        require_range(self, "size", 32, 4096)
        require_range(self, "epochs", 1, 10_000)
        require_range(self, "learning_rate", 1e-9, 1e9)
        require_range(self, "batch_size", 2, 65_536)
        require_range(self, "steps", 1, 10**7)
        require_range(self, "folds", 2, 100)
        require_range(self, "train_groups", 1, 10**6)
        require_range(self, "train_per_class", 1, 10**9)
        require_range(self, "mpp", 0.01, 100.0)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(LearningSettings):
    """What `train` learns, and how."""

    backbone: str | None = None
    """A timm model, a preset such as uni, hf-hub:REPOSITORY or local-dir:FOLDER. resnet50 means
    resnet50.tv_in1k, the classic weights. By default efficientnet_b0; for frozen, DINO ViT-S or
    whatever made DATA's features."""
    method: Method = "none"
    """rec and slic add stitched patches. The controls add as many plain copies: oversample does
    no more, and cutmix, mixup and cutout also alter each batch."""
    parts: int = 4
    """P, the number of donors in each stitched patch."""
    recipe: RecipeName = "paper"
    """frozen fits a linear head on a frozen encoder, and is best with few patients. paper
    fine-tunes as the stitching paper did, and robust as suits patients unseen in training."""
    train_groups: int | None = None
    """Train on this many patients (or slides), drawn by the seed. Validation takes others."""


@dataclass(frozen=True, kw_only=True)
class SweepSettings(LearningSettings):
    """The grid that `sweep` trains. The default is the stitching paper's, with a control."""

    backbone: tuple[str, ...] = ()
    """As for train. By default efficientnet_b0 and resnet50, and for frozen its own."""
    method: tuple[Method, ...] = ("none", "oversample", "rec", "slic")
    """As for train. Only rec and slic run once for each P."""
    parts: tuple[int, ...] = (2, 4, 9)
    """The values of P, the number of donors in each stitched patch."""
    recipe: tuple[RecipeName, ...] = ("paper",)
    """As for train."""
    train_groups: tuple[int, ...] = ()
    """Numbers of patients (or slides) to train on, drawn afresh for each seed. By default, all."""
    seeds: int = 3
    """How many seeds each setting gets, counting up from --seed."""
    early_stopping: bool = False
    """Stop weak trials early, by asynchronous successive halving (ASHA). They are marked, and
    left out of every mean."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "seeds", 1, 100)
        require_several(self, "method", "parts", "recipe")
        for name in ("backbone", "train_groups"):
            if getattr(self, name) != ():
                require_several(self, name)
        require(
            self.weights in ("pretrained", "random") or len(self.backbone) == 1,
            "A --weights file suits one --backbone. Name that one.",
        )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(RunOptions):
    """Where training runs. A stopped job may resume with other options."""

    workers: int | None = None
    """Processes that train one model together. By default train takes as many free GPUs as its
    batch keeps busy, or one CPU process; and each trial of a sweep takes one."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """auto trains on GPUs if the cluster has some that torch can use, or can scale to some."""
    compile: bool = False
    """Use torch.compile, which pays off on long GPU runs."""
