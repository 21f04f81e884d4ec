"""Maps and calls on six real breast slides, by a frozen-encoder model of 200 other patients."""

import json

import cv2
import numpy as np
import pandas as pd
import shapely
import tifffile

import pass_ray
from benchmarks.harness import SCRATCH, data_folder
from pass_ray.data.demo_data import write_pyramid
from pass_ray.runtime.session import connect
from pass_ray.tiling.annotations import read_outlines

COLUMNS = ("Score", "Result", "Target")
MPP = 4


def scan(model, out, **settings):
    """Scan the six slides. Gives the job's counts, and its metrics."""
    idc = data_folder() / "idc"
    truth = {"annotations": str(idc / "annotations"), "exhaustive": True}
    settings = pass_ray.PredictSettings(**truth, **settings)
    done = pass_ray.predict(
        model, idc / "slides", out, settings, pass_ray.DeviceOptions(overwrite=True)
    )
    return done.counts, json.loads((out / "metrics.json").read_text())


def paint_out_tumour(folder):
    """The six slides, with glass in place of their tumour."""
    folder.mkdir(exist_ok=True)
    for path in (data_folder() / "idc/slides").iterdir():
        pixels = tifffile.imread(path)
        outlines = data_folder() / f"idc/annotations/{path.stem}.geojson"
        tumour = read_outlines(str(outlines), {}).areas["tumor"]
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(tumour)))
        cv2.fillPoly(pixels, [np.rint(ring).astype(np.int32) for ring in rings], (255, 255, 255))
        write_pyramid(str(folder / path.name), pixels, MPP, (1, 2), "deflate")
    return folder


def with_interval(metrics, name):
    low, high = metrics["intervals"][name]
    return f"{metrics[name]:.3f} ({low:.3f} to {high:.3f})"


def called(out):
    statuses = pd.read_csv(out / "slides.csv")["status"]
    return f"{(statuses == 'tumor').sum()} of 6, and {(statuses == 'suspicious').sum()} suspicious"


def measure():
    model = SCRATCH / "idc-frozen"
    painted = SCRATCH / "idc-painted-scan"
    with connect(pass_ray.RunOptions()):
        tiles = data_folder() / "idc/tiles.csv"
        pass_ray.train(tiles, model, pass_ray.TrainSettings(recipe="frozen"))
        _, metrics = scan(model, SCRATCH / "idc-scan")
        slides = paint_out_tumour(SCRATCH / "idc-painted")
        pass_ray.predict(model, slides, painted, options=pass_ray.DeviceOptions(overwrite=True))
    yield "Mean Dice", with_interval(metrics, "dice"), "0.78"
    yield "The same, with 0 for a slide not called", with_interval(metrics, "lesion_dice"), ""
    yield "Tile AUC of the map", with_interval(metrics, "map_auc"), "0.975"
    yield "Tile AUC of each tile alone", with_interval(metrics["tiles"], "auc"), ""
    yield "Lesion FROC", with_interval(metrics, "froc"), ""
    yield "Called tumour", called(SCRATCH / "idc-scan"), "6"
    yield "Called tumour once it is painted out", called(painted), "at most 1"
