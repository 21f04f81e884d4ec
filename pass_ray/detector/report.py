"""The page and the closing lines of `transfer`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.data.patches import read_scales, scaled
from pass_ray.detector.experiment import CONDITIONS, SCORES
from pass_ray.io.images import resize
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig
from pass_ray.reports.html import REPORT_FILE, image_uri, panels, percent, write_page
from pass_ray.runs.run_folder import Run

_PAIR = ["split", "hr", "lr", "sigma"]
_EXAMPLE_SIDE = 160


def _with_spread(results: pd.DataFrame, score: str) -> list[str]:
    pairs = zip(results[score], results[f"{score}_sd"], strict=True)
    return [
        percent(mean) + ("" if np.isnan(spread) else f" ± {percent(spread)}")
        for mean, spread in pairs
    ]


def _by_condition(results: pd.DataFrame, score: str) -> pd.DataFrame:
    cells = results.assign(cell=_with_spread(results, score))
    table = cells.pivot(index=_PAIR, columns="condition", values="cell")[list(CONDITIONS)]
    return table.rename_axis(index=["Split", "HR", "LR", "σ"], columns=None).reset_index()


def summarise(results: pd.DataFrame) -> str:
    table = _by_condition(results[results["sigma"] == results["sigma"].min()], "accuracy")
    return f"Accuracy (%):\n{table.drop(columns=['bm3d', 'bm3d+pls']).to_string(index=False)}"


def example_pictures(
    rows: pd.DataFrame, config: DetectorConfig, views: Sequence[View], seed: int
) -> list[list[tuple[str, str]]]:
    """For one patch of each of the first two classes: (caption, picture) clean, noisy, denoised."""
    scales = sorted({view.downsample for view in views})[:2]
    sigmas = sorted({view.sigma for view in views if view.sigma})
    chosen = rows[rows["label"] != ""].groupby("label").head(1).head(2)
    chosen, images, _ = read_scales(chosen, config.size, scales)
    describe, examples = FeatureExtractor(config.descriptor, {}), []
    for index, (name, label) in enumerate(zip(chosen["id"], chosen["label"], strict=True)):
        shown = {
            f"{label}, downsample {scale}": describe.pixels(images[scale][index])
            for scale in scales
        }
        low = describe.pixels(images[scales[-1]][index])
        for sigma in sorted({*sigmas[:1], *sigmas[-1:]}):
            shown[f"σ = {sigma:g}"] = noisy = describe.noisy(
                low, View(scales[-1], sigma), seed, name
            )
            shown[f"σ = {sigma:g}, denoised"] = describe.denoised(noisy, sigma)
        examples.append([(caption, _picture(pixels)) for caption, pixels in shown.items()])
    return examples


def _picture(pixels: np.ndarray) -> str:
    image = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    shrink = -(-image.shape[1] // (2 * _EXAMPLE_SIDE))
    return image_uri(resize(image, scaled((image.shape[1], image.shape[0]), shrink)))


def cost_table(
    results: pd.DataFrame, config: DetectorConfig, seconds: Mapping[View, float]
) -> pd.DataFrame:
    """What each scale costs, beside its accuracy with the finest scale's classifier."""
    width, height = config.size
    patches, unit = 1000, "1,000 patches"
    if config.field_um:
        patches, unit = 1e6 / (config.field_um**2 * height / width), "mm²"
    first = results[
        (results["split"] == results["split"].iloc[0]) & (results["hr"] == results["hr"].min())
    ]
    first = first.assign(cell=_with_spread(first, "accuracy"))
    lines = [(View(first["hr"].iloc[0]), "hr", first["cell"].iloc[0])]
    for row in first[first["condition"] == "bm3d+pls"].itertuples():
        lines.append(
            (View(row.lr, row.sigma, row.sigma > 0), "bm3d+pls" if row.sigma else "pls", row.cell)
        )
    return pd.DataFrame(
        {
            "Downsample": view.downsample,
            "σ": f"{view.sigma:g}",
            "Condition": condition,
            f"Megapixels per {unit}": f"{patches * width * height / view.downsample**2 / 1e6:.3g}",
            f"Seconds per {unit}": f"{patches * seconds[view]:.3g}",
            "Accuracy (%)": accuracy,
        }
        for view, condition, accuracy in lines
    )


def _noise_plots(results: pd.DataFrame) -> list[str]:
    uris: list[str] = []
    pairs = results.groupby(["split", "hr", "lr"])
    with panels(pairs.ngroups, uris, sharey=True) as every:
        for axes, ((split, high, low), pair) in zip(every, pairs, strict=True):
            for condition, line in pair.groupby("condition", sort=False):
                mean, spread = 100 * line["accuracy"], 100 * line["accuracy_sd"].fillna(0)
                (drawn,) = axes.plot(
                    line["sigma"],
                    mean,
                    ".--" if "retrained" in condition else ".-",
                    label=condition,
                )
                axes.fill_between(
                    line["sigma"],
                    mean - spread,
                    mean + spread,
                    color=drawn.get_color(),
                    alpha=0.12,
                    linewidth=0,
                )
            axes.set(title=f"{split}: HR {high}, LR {low}", xlabel="σ", ylabel="Accuracy (%)")
        every[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return uris


def write_transfer_report(
    run: Run,
    results: pd.DataFrame,
    config: DetectorConfig,
    costs: pd.DataFrame,
    examples: list[list[tuple[str, str]]],
    notes: list[str],
) -> None:
    write_page(
        run.path(REPORT_FILE),
        "transfer.html",
        record=run.record,
        notes=notes[1:],
        splitting=notes[0],
        pairs=_by_condition(results[results["sigma"] == results["sigma"].min()], "accuracy"),
        tables={score: _by_condition(results, score) for score in SCORES},
        positive=config.positive,
        plots=_noise_plots(results),
        examples=examples,
        costs=costs,
    )
