"""`pass-ray predict`: apply a saved model to patches or slides."""

from pass_ray.io import storage
from pass_ray.models.model_files import read_model
from pass_ray.runs.run_folder import Result
from pass_ray.runtime.job_paths import Data, input_data, input_path, output_path
from pass_ray.runtime.process_state import restoring_process
from pass_ray.settings import DeviceOptions, PredictSettings
from pass_ray.tiling.discovery import holds_slides


@restoring_process()
def predict(
    model: storage.PathLike,
    source: Data,
    out: storage.PathLike,
    settings: PredictSettings = PredictSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Give each patch or tile its probabilities, and each slide a map and a call.

    Args:
        model: The OUT of a job that saves a model, or its model/ folder.
        source: Patches or slides: a file, a folder, a table, a DataFrame or another job's OUT.
        out: The folder for the results.
        settings: How the model is applied, and what is known about slides.
        options: Where the job runs. InferenceOptions also give a batch size.

    Returns:
        Where the results are, what was counted, and how many inputs could not be used.

    Raises:
        InputError: If the model, the input or the settings are wrong, or do not fit each other.
        JobError: If storage or the cluster fails. The same call then resumes.
    """
    model = input_path(model)
    source = input_data(source)
    saved = read_model(model)
    if holds_slides(source, settings):
        from pass_ray.pipelines.predict_slides import predict_slides

        return predict_slides(saved, model, source, output_path(out), settings, options)
    from pass_ray.pipelines.predict_patches import predict_patches

    return predict_patches(saved, model, source, output_path(out), settings, options)
