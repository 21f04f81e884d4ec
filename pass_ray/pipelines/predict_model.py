"""Handing a saved model to `predict`'s workers."""

from dataclasses import replace

from pass_ray.inference.plan import Scales
from pass_ray.inference.predictor import Predictor
from pass_ray.io import storage
from pass_ray.models.model_files import MODEL_FOLDER, SavedModel, write_model
from pass_ray.pipelines.precision import settle_precision
from pass_ray.runs.run_folder import Run
from pass_ray.runtime.resources import wants_gpu
from pass_ray.runtime.session import Session
from pass_ray.settings import DeviceOptions
from pass_ray.settings.common import batch_size_of


def shared_predictor(
    saved: SavedModel,
    scales: Scales,
    precision: str,
    run: Run,
    session: Session,
    options: DeviceOptions,
) -> Predictor:
    """A predictor for every worker: its model is in OUT, and its precision is the whole run's."""
    folder = storage.join(run.work, MODEL_FOLDER)
    write_model(folder, saved.config, saved.weights)
    if not saved.config.needs_torch:
        return Predictor(folder, scales)
    gpu = wants_gpu(options.device)
    wanted = Predictor(folder, scales, "cuda" if gpu else "cpu", precision, batch_size_of(options))

    def choose(device: str) -> str:
        return str(replace(wanted, device=device).model.choose_precision())

    return replace(wanted, precision=settle_precision(choose, run, session, gpu))
