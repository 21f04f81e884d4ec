"""The manual: its `sh` and `python` examples run, its links hold, and its reference is current."""

import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from skimage import data

from pass_ray.pipelines.demo import demo
from tests.making import ROOT, crop, save
from tests.slides import GLASS, feature, geojson, pyramid
from tools import write_reference

README = ROOT / "README.md"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
AFTER_THE_DEMO = [page for page in PAGES if "demo-output/" in page.read_text()]
# The tests download no weights, and have no time for a real network.
SMALL = {"--backbone": "test_resnet", "--weights": "random", "--size": 32}
SHORT_SWEEP = {"--steps": 3, "--folds": 2, "--per-class": 8}
SPELT_OUT = {
    "ASHA": "asynchronous successive halving",
    "BM3D": "block matching and 3d filtering",
    "FROC": "free-response",
    "KBSMC": "kangbuk samsung",
    "MCLBP": "multi-scale co-occurrence local binary patterns",
    "MIL": "multiple instance learning",
    "PLS": "partial least squares",
    "SLIC": "simple linear iterative clustering",
    "P": r"number of (donors|patches)",
}
LESION = shapely.box(256, 256, 1024, 1024)


def with_flags(words, flags):
    words = list(words)
    for flag, value in flags.items():
        at = words.index(flag) if flag in words else len(words)
        words[at : at + 2] = flag, value
    return words


def run_examples(command, text):
    """Gives what each job printed."""
    printed = {}
    for language, example in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(example, {})
            continue
        for _, job, *words in (shlex.split(line, comments=True) for line in example.splitlines()):
            flags = {"train": SMALL, "sweep": SMALL | SHORT_SWEEP}.get(job, {})
            done = command(job, *with_flags(words, flags))
            assert done.status == 0, done.text
            printed[job] = done.text
    return printed


@pytest.fixture(scope="module")
def folder(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    assert demo(folder / "demo-output").counts["images"] == 48
    assert "unseen" not in pd.read_csv(folder / "demo-output/tile/slides.csv")["slide"].values
    assert json.loads((folder / "demo-output/predict/metrics.json").read_text())["dice"] > 0.7
    return folder


@pytest.mark.parametrize(
    "page", [*AFTER_THE_DEMO, ROOT / "tests/format1/examples.md"], ids=lambda page: page.stem
)
def test_examples_run_where_the_demo_has(command, folder, page, monkeypatch):
    monkeypatch.chdir(folder)
    run_examples(command, page.read_text())


def write_slide(path, number, has_tumour):
    """Real tissue, whose tumour is darker."""
    tissue = np.tile(data.immunohistochemistry(), (3, 4, 1))
    image = np.full((1536, 2048, 3), GLASS, np.uint8)
    image[:1280] = np.roll(tissue, 37 * number, (0, 1))[:1280]
    if has_tumour:
        image[256:1024, 256:1024] //= 2
    pyramid(path, image)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The folders that the tutorial and the README start from."""
    folder = tmp_path_factory.mktemp("cohort")
    labels = ["slide,label,patient"]
    for number, name in enumerate("abcd"):
        write_slide(folder / f"slides/{name}.tif", number, name != "b")
        labels.append(f"{name},{'normal' if name == 'b' else 'tumor'},patient-{max(number, 1)}")
        if name != "b":
            geojson(folder / f"outlines/{name}.geojson", feature(LESION))
    (folder / "labels.csv").write_text("\n".join(labels))
    write_slide(folder / "new-slides/x.tif", 5, True)
    write_slide(folder / "new-slides/y.tif", 6, False)
    return folder


def test_the_tutorial_finds_a_new_slides_lesion_and_the_readme_agrees(command, cohort, monkeypatch):
    monkeypatch.chdir(cohort)
    text = TUTORIAL.read_text().partition("## Does stitching help?")[0]
    assert "patient-3" in run_examples(command, text)["check"]
    scores = json.loads((cohort / "model/metrics.json").read_text())["cross-validation"]
    assert (scores["groups"], scores["balanced_accuracy"] > 0.9) == (3, True)
    assert len(list(cohort.glob("tiles/overviews/*"))) == 4
    statuses = pd.read_csv("scanned/slides.csv", index_col="slide")["status"]
    assert statuses.to_dict() == {"x": "tumor", "y": "normal"}
    found = shapely.from_geojson((cohort / "scanned/slides/x.outlines.geojson").read_text())
    assert shapely.union_all(found).intersection(LESION).area > 0.7 * found.union(LESION).area

    again = run_examples(command, README.read_text())
    assert all("already finished" in again[job] for job in ("tile", "train", "predict"))

    shutil.move("new-slides/x.tif", "slides")
    shutil.copy("scanned/slides/x.outlines.geojson", "outlines")
    with open("labels.csv", "a") as labels:
        labels.write("\nx,tumor,patient-4")
    (tiling,) = re.findall(r"```sh\npass-ray tile.*?```", text, re.DOTALL)
    assert "Doing only what is missing" in run_examples(command, tiling)["tile"]
    assert (pd.read_parquet("tiles/manifest.parquet").query("slide == 'x'").label == "tumor").any()


def test_the_tutorial_gives_a_verdict_on_stitching(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for slide, number in np.ndindex(6, 4):
        for label in ("01_TUMOR", "02_STROMA"):
            name = f"1A{number}_CRC-Prim-HE-0{slide}_022.tif_Row_601_Col_151.tif"
            save(tmp_path / "kather" / label / name, crop((slide, number, label)))
    printed = run_examples(command, TUTORIAL.read_text().partition("## Does stitching help?")[2])
    verdict = json.loads((tmp_path / "compared/best.json").read_text())["verdict"]
    # These labels have nothing to do with the pixels.
    assert re.match(r"Stitching is not clearly better: .* no stitching .* plain copies", verdict)
    assert verdict in printed["sweep"]
    trials = pd.read_csv("compared/results.csv")
    assert trials.groupby("method")["status"].agg(list).to_dict() == {
        method: ["finished"] * 2 for method in ("none", "oversample", "rec", "slic")
    }


def prose(page):
    return re.sub(
        r"```.*?```|`[^`\n]*`|\]\([^)]*\)|^#.*?$", "", page.read_text(), flags=re.S | re.M
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_an_abbreviation_is_spelt_out_where_a_page_first_uses_it(page):
    lines = prose(page).splitlines()
    unexplained = []
    for short, words in SPELT_OUT.items():
        uses = [at for at, line in enumerate(lines) if re.search(rf"\b{short}\b", line)]
        if uses and not re.search(words, "\n".join(lines[: uses[0] + 1]).lower()):
            unexplained.append(short)
    assert unexplained == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)


@pytest.mark.parametrize("name", write_reference.PAGES)
def test_the_reference_is_what_make_reference_writes(name):
    assert (ROOT / "docs" / name).read_text() == write_reference.PAGES[name]()


def test_every_page_with_examples_is_run():
    with_examples = {page for page in PAGES if re.search("```(sh|python)\n", page.read_text())}
    assert with_examples == {*AFTER_THE_DEMO, README, TUTORIAL}
