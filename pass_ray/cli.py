"""The `pass-ray` command. Pipelines load only when run, so that `--help` is quick."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, CycloptsError, Group, Parameter
from cyclopts.config import Toml

import pass_ray
from pass_ray.messages import InputError, JobError, printable, require, storage_failure
from pass_ray.settings import (
    CheckSettings,
    DeviceOptions,
    FeatureSettings,
    InferenceOptions,
    MilSettings,
    PredictSettings,
    RunOptions,
    SweepSettings,
    SynthSettings,
    TileSettings,
    TrainOptions,
    TrainSettings,
    TransferSettings,
)
from pass_ray.terminal import owning_process

if TYPE_CHECKING:
    from pass_ray.runs.run_folder import Result

COMPLETE, FAILED, WRONG_INPUT, SOME_REJECTED, INTERRUPTED = 0, 1, 2, 3, 130

app = App(
    name="pass-ray",
    help="From pathology slides to embeddings, models and maps, on Ray.",
    help_epilogue="Any command takes --config FILE.toml, whose keys are its flags. Flags win.",
    version=pass_ray.__version__,
    default_parameter=Parameter(negative=(), consume_multiple=True),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
AS_FLAGS = Parameter(name="*", group=Group("Settings", sort_key=1))
RUNNING = Parameter(name="*", group=Group("Running", sort_key=2))
Options = Annotated[RunOptions, RUNNING]
WithDevice = Annotated[DeviceOptions, RUNNING]
ForInference = Annotated[InferenceOptions, RUNNING]
Data = Annotated[
    str,
    Parameter(
        help="Patches: a folder with a subfolder for each class, a table that lists them, or "
        "another job's OUT."
    ),
]
Several = Annotated[
    list[str], Parameter(help="One DATA or more, as for synth. Add a synth OUT for its patches.")
]
Out = Annotated[str, Parameter(help="The folder for the results. Run again to resume.")]


def _status(result: "Result") -> int:
    return SOME_REJECTED if result.rejected else COMPLETE


@app.command(sort_key=0)
def demo(out: Out = "demo-output", /, *, options: WithDevice = DeviceOptions()) -> int:
    """Try pass-ray on a picture of tissue that comes with it."""
    from pass_ray.pipelines.demo import demo

    with owning_process(options.verbose):
        return _status(demo(out, options))


@app.command(sort_key=1)
def check(
    data: Annotated[str, Parameter(help="Patches as for synth, or slides as for tile.")],
    /,
    *,
    settings: Annotated[CheckSettings, AS_FLAGS] = CheckSettings(),
    options: Options = RunOptions(),
) -> int:
    """Say what DATA holds, and name what a job would refuse or reject, before a long job."""
    with owning_process(options.verbose):
        findings = pass_ray.check(data, options, settings)
    if findings.leaks or findings.identical:
        return WRONG_INPUT
    return SOME_REJECTED if findings.unreadable else COMPLETE


@app.command(sort_key=2)
def synth(
    data: Data,
    out: Out,
    /,
    *,
    settings: Annotated[SynthSettings, AS_FLAGS] = SynthSettings(),
    options: Options = RunOptions(),
) -> int:
    """Stitch new training patches from patches of the same class."""
    with owning_process(options.verbose):
        return _status(pass_ray.synthesize(data, out, settings, options))


@app.command(sort_key=3)
def tile(
    slides: Annotated[
        str, Parameter(help="A slide, a folder of slides, or a table with a path column.")
    ],
    out: Out,
    /,
    *,
    settings: Annotated[TileSettings, AS_FLAGS] = TileSettings(),
    options: Options = RunOptions(),
) -> int:
    """Cut slides into labelled tiles, which every other job reads with no export."""
    with owning_process(options.verbose):
        return _status(pass_ray.tile(slides, out, settings, options))


@app.command(sort_key=4)
def train(
    data: Several,
    out: Out,
    /,
    *,
    settings: Annotated[TrainSettings, AS_FLAGS] = TrainSettings(),
    options: Annotated[TrainOptions, RUNNING] = TrainOptions(),
) -> int:
    """Train a patch classifier, and score it on patients that it did not learn from."""
    with owning_process(options.verbose):
        return _status(pass_ray.train(data, out, settings, options))


@app.command(sort_key=5)
def sweep(
    data: Several,
    out: Out,
    /,
    *,
    settings: Annotated[SweepSettings, AS_FLAGS] = SweepSettings(),
    options: Annotated[TrainOptions, RUNNING] = TrainOptions(),
    dry_run: Annotated[
        bool, Parameter(help="List the trials and what they need, and stop.")
    ] = False,
) -> int:
    """Train with each method, recipe and backbone, and say which differences are real."""
    with owning_process(options.verbose):
        return _status(pass_ray.sweep(data, out, settings, options, dry_run))


@app.command(sort_key=6)
def features(
    data: Annotated[str, Parameter(help="Patches as for synth, or slides as for tile.")],
    out: Out,
    /,
    *,
    settings: Annotated[FeatureSettings, AS_FLAGS] = FeatureSettings(),
    options: ForInference = InferenceOptions(),
) -> int:
    """Store a feature vector for each patch, or for each tile of slides."""
    with owning_process(options.verbose):
        return _status(pass_ray.features(data, out, settings, options))


@app.command(sort_key=7)
def transfer(
    data: Data,
    out: Out,
    /,
    *,
    settings: Annotated[TransferSettings, AS_FLAGS] = TransferSettings(),
    options: ForInference = InferenceOptions(),
) -> int:
    """Study detection in low-resolution and noisy patches, and save the detector."""
    with owning_process(options.verbose):
        return _status(pass_ray.transfer(data, out, settings, options))


@app.command(sort_key=8)
def mil(
    features: Annotated[
        str, Parameter(help="The OUT of features, or a folder of CLAM's or TRIDENT's .h5 files.")
    ],
    out: Out,
    /,
    *,
    settings: Annotated[MilSettings, AS_FLAGS] = MilSettings(),
    options: Options = RunOptions(),
) -> int:
    """Learn to classify slides from slide labels alone, by multiple instance learning."""
    with owning_process(options.verbose):
        return _status(pass_ray.train_mil(features, out, settings, options))


@app.command(sort_key=9)
def predict(
    model: Annotated[
        str, Parameter(help="The OUT of train, sweep, transfer or mil, or its model/.")
    ],
    source: Annotated[
        str, Parameter(name="INPUT", help="Patches as for synth, or slides as for tile.")
    ],
    out: Out,
    /,
    *,
    settings: Annotated[PredictSettings, AS_FLAGS] = PredictSettings(),
    options: ForInference = InferenceOptions(),
) -> int:
    """Apply a model to patches or slides. For research, not diagnosis."""
    with owning_process(options.verbose):
        return _status(pass_ray.predict(model, source, out, settings, options))


_front = App(
    help_flags=(), version_flags=(), result_action="return_value", suppress_keyboard_interrupt=False
)


@_front.default
def _with_config(
    *words: Annotated[str, Parameter(allow_leading_hyphen=True)], config: Path | None = None
) -> int:
    require(not config or config.is_file(), f"--config {config} does not exist.")
    app.config = Toml(config, must_exist=True, use_commands_as_keys=False) if config else ()
    return app(words, exit_on_error=False, print_error=False) or COMPLETE


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    import_module("pass_ray.runtime.preload")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has σ.
    try:
        status: int = _front(words, exit_on_error=False, print_error=False)
        return status
    except (InputError, CycloptsError) as error:
        return _stop(f"Error: {error}", WRONG_INPUT)
    except JobError as error:
        return _stop(f"Error: {error}", FAILED)
    except OSError as error:
        return _stop(f"Error: {storage_failure(error)}", FAILED)
    except KeyboardInterrupt:
        return _stop("Stopped. Run the same command to resume.", INTERRUPTED)


def _stop(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr)
    return status
