"""From pathology slides to embeddings, models and maps, on Ray.

Public names load on first use, so that importing this loads neither Ray nor torch.
"""

from importlib import import_module
from typing import Any

from pass_ray import settings
from pass_ray.version import __version__ as __version__

_HOMES = {
    "slic": "kernels.slic",
    "stitch": "kernels.stitch",
    "augment": "kernels.augment",
    "mclbp": "kernels.mclbp",
    "denoise": "kernels.bm3d",
    "StitchedDataset": "stitching.torch_dataset",
    "StitchBatch": "stitching.stitch_batch",
    "load_model": "inference.load_model",
    "read_features": "models.stored_features",
    "load_encoder": "models.encoders",
    **dict.fromkeys(("read_patches", "stitched_patches", "Encode", "Predict"), "pipelines.stages"),
    "synthesize": "pipelines.synth",
    "train_mil": "pipelines.mil",
    **{
        job: f"pipelines.{job}"
        for job in ("check", "tile", "train", "sweep", "features", "transfer", "predict")
    },
    **dict.fromkeys(settings.__all__, "settings"),
    **dict.fromkeys(("InputError", "JobError"), "messages"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pass_ray' has no attribute {name!r}")
    from pass_ray.runtime.process_state import restoring_process

    with restoring_process():  # Importing Ray replaces sys.excepthook.
        globals()[name] = value = getattr(import_module(f"pass_ray.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
