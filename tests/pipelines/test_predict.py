"""`predict` from end to end, with one small detector and mosaics of patches."""

import json
import os
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

import pass_ray
from pass_ray.inference import plan
from pass_ray.inference.predictor import Predictor
from pass_ray.io.images import resize
from tests.making import crop, load, save
from tests.slides import GLASS, feature, geojson, pyramid

SIDE = 64
LESION = shapely.box(256, 128, 640, 448)
LONE_TILE = shapely.box(832, 576, 896, 640)
ODD_NAME = "=lesion <b>#1"


def patch(label, key):
    """Tumour is grainy at every scale, and normal tissue smooth."""
    image = crop(key, SIDE)
    if label == "normal":
        return cv2.GaussianBlur(image // 2, (0, 0), 1)
    grain = np.random.default_rng(key).integers(0, 256, (32, 32, 1), np.uint8).repeat(3, 2)
    return cv2.addWeighted(image, 0.5, resize(grain, (SIDE, SIDE)), 0.4, 0)


def mosaic(lesions):
    def tile(row, column):
        inside = lesions.contains(shapely.Point(SIDE * column + 9, SIDE * row + 9))
        return patch("tumor" if inside else "normal", 1000 + 16 * row + column)

    return np.vstack([np.hstack([tile(row, column) for column in range(16)]) for row in range(12)])


def write_slide(path, pixels, mpp=1):
    return pyramid(path, pixels, mpp, (1, 2), "deflate")


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def project(cluster, tmp_path_factory):
    """Patches of ten patients, and a detector that has learned from them."""
    folder = tmp_path_factory.mktemp("predict")
    rows = pd.DataFrame({"label": ["normal", "tumor"] * 60, "group": np.arange(120) // 12})
    rows["path"] = [
        save(folder / f"patches/{key}.png", patch(label, key))
        for key, label in rows["label"].items()
    ]
    rows["group"] = "patient" + rows["group"].astype(str)
    rows.to_csv(folder / "patches.csv", index=False)
    settings = pass_ray.TransferSettings(sigma=(0,), downsample=(1, 2), repeats=1, mpp=1)
    pass_ray.transfer(folder / "patches.csv", folder / "model", settings)
    return folder


@pytest.fixture(scope="module")
def scan(project):
    """The OUT of a scan of one slide of each kind."""
    folder = project / "cohort"
    lesions = LESION | LONE_TILE
    clear = mosaic(shapely.Polygon())
    slides = {
        ODD_NAME: (mosaic(lesions), lesions),
        "clear": (clear, None),
        "missed": (clear, LESION),
        "patient3": (mosaic(LESION), LESION),
        "blank": (np.full((512, 512, 3), GLASS, np.uint8), None),
        "green": (clear * np.uint8([0, 2, 1]), None),
    }
    for name, (pixels, outline) in slides.items():
        write_slide(folder / f"slides/{name}.tif", pixels)
        geojson(folder / f"drawn/{name}.geojson", feature(outline) if outline else [])
    (folder / "slides/broken.svs").write_bytes(b"junk")
    settings = pass_ray.PredictSettings(annotations=str(folder / "drawn"), exhaustive=True)
    assert pass_ray.predict(project / "model", folder / "slides", folder / "out", settings).rejected
    return folder / "out"


def test_patches_are_scored_at_their_own_size_with_seen_groups_apart(command, project, tmp_path):
    rows = pd.read_csv(project / "patches.csv").head(24)
    for key in range(500, 540):
        label = "fat" if key >= 537 else ("normal", "tumor")[key % 2]
        path = save(tmp_path / f"{key}.png", resize(patch(label, key), (32, 32)))
        rows.loc[key] = label, f"new{key % 5}", str(path)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    done = command("predict", project / "model", tmp_path / "rows.csv", tmp_path / "out")
    assert done.status == 0, done.text
    assert "24 at downsample 1, 40 at downsample 2" in done.text
    assert done.text.index("has not seen") < done.text.index("has seen")
    model = pass_ray.load_model(project / "model")
    images = [load(path) for path in rows["path"]]
    expected = np.concatenate([model.predict(images[:24], 1), model.predict(images[24:], 2)])
    found = pd.read_parquet(tmp_path / "out/predictions.parquet")["probabilities"]
    assert np.allclose(np.stack(found), expected, atol=1e-4)
    metrics = read_json(tmp_path / "out/metrics.json")
    assert {split: (each["rows"], each["seen"]) for split, each in metrics.items()} == {
        "train": (37, False),
        "train (seen)": (24, True),
    }
    assert metrics["train"]["accuracy"] > 0.9
    assert metrics["train"]["left_out"] == {"fat": 3}


def test_tiles_of_another_field_are_refused_and_a_slides_label_is_no_truth(
    command, project, tmp_path
):
    done = command("predict", project / "model", project / "patches", tmp_path / "no", "--mpp", 2)
    assert (done.status, "64 µm wide" in done.text) == (2, True), done.text
    path = write_slide(tmp_path / "a.tif", mosaic(LESION))
    slides = pd.DataFrame({"path": [str(path)], "label": "tumor"})
    pass_ray.tile(slides, tmp_path / "tiles", pass_ray.TileSettings(mpp=1, tile_size=SIDE))
    done = command("predict", project / "model", tmp_path / "tiles", tmp_path / "out")
    assert "Not scored: 192 with only their slide's label" in done.text
    assert not (tmp_path / "out/metrics.json").exists()
    assert (
        pd.read_parquet(tmp_path / "out/predictions.parquet")["predicted"] == "tumor"
    ).sum() == 30

    wide = pd.read_parquet(tmp_path / "tiles/manifest.parquet")
    wide = wide.assign(path=str(path), extent=2 * SIDE, mpp=2)
    with pytest.raises(pass_ray.InputError, match="--mpp 1 --tile-size 64"):
        pass_ray.predict(project / "model", wide, tmp_path / "no")
    assert not (tmp_path / "no").exists()


def test_each_kind_of_slide_gets_its_status(scan):
    slides = pd.read_csv(scan / "slides.csv", index_col="slide")
    assert slides["status"].to_dict() == {
        f"'{ODD_NAME}": "tumor",
        "patient3": "tumor",
        "clear": "normal",
        "missed": "normal",
        "blank": "no tissue",
        "broken": "failed",
        "green": "unfamiliar",
    }
    assert slides["score"][:4].is_monotonic_decreasing
    assert slides["score"][4:].isna().all()
    assert slides.index[slides["seen"]].tolist() == ["patient3"]


def test_outlines_land_on_the_lesions_and_one_of_one_tile_survives(scan):
    row = pd.read_csv(scan / "slides.csv", index_col="slide").loc[f"'{ODD_NAME}"]
    measured = row[["tumor_area_mm2", "largest_lesion_mm", "lesions", "dice"]].tolist()
    assert measured == pytest.approx([31 * 0.064**2, 0.49985, 2, 1], abs=1e-4)
    features = read_json(scan / row["outlines"])["features"]
    found = sorted(
        (shapely.geometry.shape(each["geometry"]) for each in features), key=shapely.area
    )
    assert shapely.equals(found, [LONE_TILE, LESION]).all()
    assert features[0]["properties"]["classification"]["name"] == "Tumor"
    areas = pd.read_csv(scan / "areas.csv", index_col=["slide", "class"])
    assert areas.loc["patient3", "fraction"].tolist() == [162 / 192, 30 / 192]
    tiles = pd.read_parquet(scan / "predictions.parquet").query("slide == 'patient3'")
    assert (tiles["map_class"] == tiles["label"]).all()
    assert len(read_json(scan / row["tile_objects"])["features"]) == 192


def test_scores_say_what_they_counted(scan):
    metrics = read_json(scan / "metrics.json")
    assert [metrics[name] for name in ("sensitivity", "specificity", "dice")] == [0.5, 1, 0.5]
    assert metrics["lesions"] == 2  # The lone tile is too small for Camelyon16's rules.
    assert metrics["sensitivity_by_false_positives"]["0.25"] == 0.5
    assert metrics["counted"]["slide_auc"] == {
        "slides": 3,
        "left_out": {"no tissue": 1, "failed": 1, "unfamiliar": 1},
    }
    assert metrics["counted"]["froc"] == {"slides": 5, "left_out": {"failed": 1}}
    assert metrics["tiles"]["rows"] == 4 * 192
    assert (metrics["seen"]["dice"], metrics["seen"]["tiles"]["rows"]) == (1, 192)


def test_a_finer_stride_a_coarser_slide_and_outlines_that_steer_nothing(project, tmp_path):
    pixels = np.pad(mosaic(LESION), ((0, 128), (0, 0), (0, 0)), constant_values=GLASS)
    pixels[860:868, 100:108] = 60  # Too little tissue for a tile, even though it is outlined.
    write_slide(tmp_path / "slides/bare.tif", pixels)
    write_slide(tmp_path / "slides/drawn.tif", pixels)
    write_slide(tmp_path / "slides/coarse.tif", resize(pixels, (512, 448)), mpp=2)
    geojson(tmp_path / "drawn/drawn.geojson", feature(LESION | shapely.box(90, 850, 120, 880)))
    settings = pass_ray.PredictSettings(stride=32, annotations=str(tmp_path / "drawn"))
    pass_ray.predict(project / "model", tmp_path / "slides", tmp_path / "out", settings)
    tiles = dict(list(pd.read_parquet(tmp_path / "out/predictions.parquet").groupby("slide")))
    columns = ["x", "y", "map_probability"]
    assert np.array_equal(tiles["bare"][columns], tiles["drawn"][columns])
    assert (set(tiles["bare"]["downsample"]), set(tiles["coarse"]["downsample"])) == ({1}, {2})
    assert np.diff(np.unique(tiles["bare"]["x"])).tolist() == [32] * 30
    for name, scale in (("bare", 1), ("coarse", 2)):
        features = read_json(tmp_path / f"out/slides/{name}.outlines.geojson")["features"]
        found = shapely.union_all([shapely.geometry.shape(each["geometry"]) for each in features])
        found = shapely.affinity.scale(found, scale, scale, origin=(0, 0))
        # The detector never met the seams that an overlapping tile shows, and misses some.
        assert 0.5 < found.area / LESION.area < 1.1
        assert LESION.buffer(SIDE, join_style="mitre").contains(found)


def test_the_cascade_reads_less_however_a_slide_is_shared_out(project, tmp_path, monkeypatch):
    write_slide(tmp_path / "slide.tif", mosaic(LESION | LONE_TILE))
    monkeypatch.setitem(plan._OVERHEAD_SIDE, "mclbp", 0)

    def scan(name):
        settings = pass_ray.PredictSettings(cascade=True)
        done = pass_ray.predict(
            project / "model", tmp_path / "slide.tif", tmp_path / name, settings
        )
        tiles = pd.read_parquet(tmp_path / name / "predictions.parquet")
        assert (tiles["map_class"] == "tumor").sum() == 31
        return tiles[["id", "downsample"]].values.tolist(), done.counts["share_of_pixels_read"]

    whole = scan("whole")
    monkeypatch.setattr("pass_ray.pipelines.predict_slides._MOST_SHARES", 2)
    monkeypatch.setattr("pass_ray.pipelines.slide_tasks._PIXELS_PER_TASK", 64 * 32 * 32)
    assert scan("shared out") == whole
    assert 0.45 < whole[1] < 0.65  # The screen is a quarter, and the probes a fifth.


def test_a_mil_model_calls_slides_from_their_pixels_and_attends_to_the_lesion(project, tmp_path):
    rows = pd.read_csv(project / "patches.csv")
    normal, tumor = (
        rows["path"][rows["label"] == label].to_numpy() for label in ("normal", "tumor")
    )
    bags = [[*normal[:36].reshape(6, 6)[n]] for n in range(6)]
    bags += [[*normal[36:].reshape(6, 4)[n], *tumor[2 * n : 2 * n + 2]] for n in range(6)]
    bagged = [
        (path, f"bag{n}", ("normal", "tumor")[n > 5], 1) for n in range(12) for path in bags[n]
    ]
    pass_ray.features(
        pd.DataFrame(bagged, columns=["path", "slide", "label", "mpp"]), tmp_path / "f"
    )
    pass_ray.train_mil(tmp_path / "f", tmp_path / "mil", pass_ray.MilSettings(folds=2))
    pixels = mosaic(LESION)[:448, :640]
    paths = [write_slide(tmp_path / "a.tif", pixels), write_slide(tmp_path / "b.tif", pixels[:128])]
    slides = pd.DataFrame({"path": map(str, paths), "label": ["tumor", "normal"]})
    pass_ray.predict(tmp_path / "mil", slides, tmp_path / "out")

    found = pd.read_csv(tmp_path / "out/slides.csv", index_col="slide")
    assert found["status"].to_dict() == {"a": "tumor", "b": "normal"}
    images = pixels.reshape(7, SIDE, 10, SIDE, 3).swapaxes(1, 2).reshape(-1, SIDE, SIDE, 3)
    expected = pass_ray.load_model(tmp_path / "mil").predict(images)
    assert found.loc["a", ["P(normal)", "P(tumor)"]].tolist() == pytest.approx(expected, abs=1e-4)
    tiles = pd.read_parquet(tmp_path / "out/predictions.parquet").query("slide == 'a'")
    inside = shapely.contains_xy(LESION, tiles["x"] + 9, tiles["y"] + 9)
    assert tiles["attention"][inside].min() > tiles["attention"][~inside].max()
    assert read_json(tmp_path / "out/metrics.json")["slides"]["accuracy"] == 1
    assert (tmp_path / "out/slides/a.html").read_text().count("% of attention") == 12
    with pytest.raises(pass_ray.InputError, match="classifies whole slides"):
        pass_ray.predict(tmp_path / "mil", project / "patches", tmp_path / "no")


def test_pixels_read_by_another_worker_give_the_same_results(project, tmp_path):
    slide = write_slide(tmp_path / "slide.tif", mosaic(LESION))
    small = save(tmp_path / "small.png", resize(patch("tumor", 1), (32, 30)))
    files = [{"path": str(path)} for path in (small, tmp_path / "none", project / "patches/0.png")]
    boxes = [{"path": str(slide), "x": x, "y": 192, "extent": 64, "box_size": 64} for x in (0, 320)]
    rows = pd.DataFrame(files + boxes, index=[9, 7, 5, 3, 1])
    scales = plan.Scales.of(
        pass_ray.load_model(project / "model").config, pass_ray.PredictSettings()
    )
    predictor = Predictor(str(project / "model"), scales)
    pixels = predictor.read(rows)
    assert "model" not in vars(predictor)
    assert "32 µm, not the model's 64" in predictor.read(rows.assign(mpp=1)).rejected[str(small)]
    fused, split = predictor(rows), predictor(rows, pixels=pixels)
    assert fused.outputs.argmax(1).tolist() == [1, 0, 0, 1]
    assert fused.rows["downsample"].to_dict() == {9: 2, 5: 1, 3: 1, 1: 1}
    assert np.array_equal(fused.outputs, split.outputs)
    assert (split.rows.equals(fused.rows), split.rejected) == (True, fused.rejected)


def test_a_damaged_or_newer_model_is_refused(project, tmp_path):
    stored = project / "model/model"
    config = read_json(stored / "model.json")
    faults = [
        ("weights.safetensors", (stored / "weights.safetensors").read_bytes()[:-4], "damaged"),
        ("model.json", b"{", "damaged"),
        ("model.json", json.dumps({**config, "classes": ["tumor", "normal"]}).encode(), "edited"),
        ("model.json", json.dumps({**config, "format_version": 99}).encode(), "newer"),
    ]
    for number, (name, content, message) in enumerate(faults):
        (shutil.copytree(stored, tmp_path / str(number)) / name).write_bytes(content)
        with pytest.raises(pass_ray.InputError, match=message):
            pass_ray.load_model(tmp_path / str(number))


@pytest.fixture
def page():
    """A page of a real browser. A script's error, or a request off the disk, fails the test."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and "PASS_RAY_TEST_DATA" not in os.environ:
        pytest.skip("there is no chromium on PATH")
    assert chromium, "there is no chromium on PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True, viewport={"width": 1300, "height": 800})
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("requestfailed", lambda request: faults.append(request.url))
        yield page
        browser.close()
    assert faults == []


def test_the_report_sorts_and_filters_and_a_map_pans_zooms_and_fades(scan, page):
    def names():
        return page.locator("tbody tr:visible td:nth-child(2)").all_inner_texts()

    def view():
        return np.array(page.get_attribute("#view", "viewBox").split(), float)

    page.goto((scan / "report.html").as_uri())
    assert "64 µm wide" in page.inner_text("body")
    page.get_by_role("button", name="Slide").click()
    assert names()[:4] == [ODD_NAME, "blank", "broken", "clear"]
    page.get_by_role("button", name="Area").click()
    assert names()[:2] == [ODD_NAME, "patient3 seen in training"]
    page.fill("#filter", "wrong")
    assert names() == ["missed"]
    page.fill("#filter", "")
    page.wait_for_function("[...document.images].every((image) => image.naturalWidth)")

    page.get_by_role("link", name=ODD_NAME).click()
    page.wait_for_load_state()
    assert page.inner_text("h1") == f"{ODD_NAME}: tumor"
    assert view().tolist() == [0, 0, 1024, 768]
    pixels_per_um = page.locator("#view").bounding_box()["width"] / 1024
    assert page.inner_text("#length") == "100 µm"
    assert page.locator("#bar").bounding_box()["width"] == pytest.approx(100 * pixels_per_um, abs=1)

    def colours():
        """In the lesion, and outside it."""
        shot = cv2.imdecode(np.frombuffer(page.locator("#view").screenshot(), np.uint8), 1)
        return shot[280:340, 380:440].mean((0, 1)), shot[600:660, 200:260].mean((0, 1))

    tinted, clear = colours()
    page.fill("#fade", "0")
    faded, still_clear = colours()
    assert (np.abs(tinted - faded).max() > 30, np.abs(clear - still_clear).max() < 1) == (
        True,
        True,
    )

    page.click("#in")
    assert view().tolist() == [256, 192, 512, 384]
    page.mouse.move(400, 400)
    page.mouse.down()
    page.mouse.move(300, 400)
    page.mouse.up()
    assert view()[0] == pytest.approx(256 + 50 / pixels_per_um, abs=1)
    page.mouse.wheel(0, -300)
    page.wait_for_function("document.getElementById('view').viewBox.baseVal.width < 300")
    tile = page.locator("figure button").first
    assert tile.locator("img").evaluate("(image) => image.naturalWidth") == SIDE
    tile.click()
    assert (LESION | LONE_TILE).contains(shapely.Point(view()[:2] + view()[2:] / 2))
    page.get_by_label("Classes").check()
    assert "tumor: 0.127 mm², 16.1%" in page.inner_text(".legend.shown")
