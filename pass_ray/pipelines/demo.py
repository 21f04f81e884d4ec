"""`pass-ray demo`: both methods from end to end, on input that needs no download."""

from functools import partial

from pass_ray.data.demo_data import DEMO_MPP, write_demo_input
from pass_ray.io import storage
from pass_ray.messages import say
from pass_ray.pipelines.predict import predict
from pass_ray.pipelines.synth import synthesize
from pass_ray.pipelines.tile import tile
from pass_ray.pipelines.transfer import transfer
from pass_ray.runs.run_folder import Result
from pass_ray.runtime.job_paths import output_path
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import (
    DeviceOptions,
    PredictSettings,
    SynthSettings,
    TileSettings,
    TransferSettings,
)


@restoring_process()
def demo(out: storage.PathLike, options: DeviceOptions = DeviceOptions()) -> Result:
    """Tile a small slide, fit a detector to its tiles, scan another, and stitch patches.

    Writes its input and each job's OUT under `out`, and gives the last job's result.
    """
    at = partial(storage.join, output_path(out))
    say("Demo: the tissue is real, from scikit-image, but its labels are made up.")
    write_demo_input(at())
    tiling = TileSettings(
        mpp=DEMO_MPP, tile_size=128, annotations=at("annotations"), exhaustive=True
    )
    experiment = TransferSettings(downsample=(1, 2), sigma=(0.0,), repeats=2)
    scanning = PredictSettings(annotations=at("new-annotations"), exhaustive=True)
    with connect(options):
        say("\n1. Cut a slide into labelled tiles.")
        tile(at("slides"), at("tile"), tiling, options)
        say("\n2. Learn to detect tumour in them at half size.")
        transfer(at("tile"), at("transfer"), experiment, options)
        say("\n3. Scan a slide that the detector has not seen.")
        predict(at("transfer"), at("new-slides"), at("predict"), scanning, options)
        say("\n4. Stitch new training patches.")
        return synthesize(at("patches"), at("synth"), SynthSettings(per_class=24), options)
