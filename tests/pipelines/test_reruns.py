"""Ordinary mistakes cost no file, and changed inputs never pass as unchanged."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from pass_ray.runs.run_folder import Run
from tests.making import crop, ray_workers, results, save, wait_until
from tests.slides import asap, pyramid, square, tissue_of

STUDY = ("--downsample", 1, 2, "--sigma", 0, "--repeats", 1)


def add_slide(project, name):
    image = np.roll(tissue_of(256, 512), 7 * ord(name), 0)
    image[:, :256] //= 2
    pyramid(project / f"slides/{name}.tif", image)
    asap(project / f"xml/{name}.xml", ("_0", square(0, 0, 256, 256)))


def tiling(project):
    flags = ("--annotations", project / "xml", "--exhaustive", "--tile-size", 64)
    return ("tile", project / "slides", project / "tiles", *flags)


@pytest.fixture(scope="module")
def original(cluster, tmp_path_factory):
    from pass_ray.cli import main

    project = tmp_path_factory.mktemp("original")
    for name in "ab":
        add_slide(project, name)
    for words in (tiling(project), ("transfer", project / "tiles", project / "model", *STUDY)):
        assert main(list(map(str, words))) == 0
    return project


@pytest.fixture
def project(original, tmp_path):
    """A copy, whose jobs must read its own slides and not the original's."""
    return shutil.copytree(original, tmp_path / "project")


def times(folder, pattern):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob(pattern)}


@pytest.mark.parametrize(
    "flags",
    [
        ("--descriptor", "resnet5O"),
        ("--descriptor", "test_resnet", "--weights", "missing.pth"),
        ("--descriptor", "test_resnet", "--weights", "random", "--device", "gpu"),
    ],
)
def test_a_refused_overwrite_changes_nothing(command, project, flags):
    before = results(project), (project / "model/run.json").read_bytes()
    done = command("transfer", project / "tiles", project / "model", *STUDY, *flags, "--overwrite")
    assert done.status == 2, done.text
    assert (results(project), (project / "model/run.json").read_bytes()) == before


@pytest.mark.parametrize(
    "words",
    [
        ("predict", "model", "tiles", "model"),
        ("predict", "model", "slides", "model/model"),
        ("synth", "tiles", "tiles"),
        ("synth", "tiles", "slides"),
        ("tile", "slides", "xml/../slides"),
        ("features", "tiles", "."),
    ],
)
def test_an_out_that_holds_an_input_is_refused(command, project, words):
    before = results(project)
    done = command(words[0], *(f"{project}/{path}" for path in words[1:]), "--overwrite")
    assert (done.status, "holds the input" in done.text) == (2, True), done.text
    assert results(project) == before


@pytest.mark.parametrize("change", ["slide", "outline", "new outline"])
def test_a_changed_slide_or_annotation_is_noticed(command, project, change):
    if change == "slide":
        pyramid(project / "slides/a.tif", tissue_of(64, 64))
    else:
        asap(
            project / f"xml/{'a' if change == 'outline' else 'c'}.xml", ("_0", square(0, 0, 99, 99))
        )
    for words in (("check", project / "tiles"), ("features", project / "tiles", project / "out")):
        done = command(*words)
        assert (done.status, "out of date" in done.text) == (2, True), done.text


def test_a_moved_project_keeps_working(command, project, tmp_path):
    moved = shutil.copytree(project, tmp_path / "moved", copy_function=shutil.copy)
    rows, _, rejected = read_rows(load_manifest(str(moved / "tiles")))
    assert (len(rows), rejected) == (64, {})
    assert rows["path"].str.startswith(str(moved)).all()
    assert "already finished" in command(*tiling(project)).text


def test_only_new_and_mended_slides_are_done(command, project):
    (project / "slides/b.tif").write_bytes(b"cut off")
    jobs = [
        tiling(project),
        ("features", project / "tiles", project / "features", "--downsample", 1),
        ("predict", project / "model", project / "slides", project / "scan"),
    ]
    assert [command(*words).status for words in jobs] == [3, 0, 3]
    before = times(project, "*/[ofs]*/*a.*")
    assert {"a.overview.jpg", "slide-a.parquet", "a.heatmap.jpg"} < before.keys()
    add_slide(project, "b")
    add_slide(project, "c")
    assert [command(*words).status for words in jobs] == [0, 0, 0]
    assert times(project, "*/[ofs]*/*a.*") == before
    assert not (project / "scan/rejected.csv").exists()
    for table in ("tiles/manifest.parquet", "features/features", "scan/predictions.parquet"):
        assert pd.read_parquet(project / table)["slide"].tolist() == sorted("abc" * 32)


@pytest.mark.parametrize(
    ("job", "inputs", "flags"),
    [
        ("tile", ["slides"], ["--tile-size", 128, "--export", "jpg"]),
        ("features", ["tiles"], ["--downsample", 1, 2, "--sigma", 0, 0.1]),
        ("transfer", ["tiles"], STUDY),
        ("predict", ["model", "tiles"], []),
    ],
)
def test_a_stopped_job_resumes_to_the_same_bytes(command, project, job, inputs, flags):
    def run(out):
        return command(job, *(project / name for name in (*inputs, out)), *flags)

    def stop(*_, **__):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "finish", stop)
        assert run("broken").status == 130
    shutil.copytree(project / "broken", project / "whole")
    stages = {path.parent for path in project.glob("broken/.pass-ray-work/**/*.arrow")}
    assert stages
    for stage in stages:
        min(stage.glob("*.arrow")).unlink()
    for out in ("broken", "whole"):
        done = run(out)
        assert (done.status, "Resuming" in done.text) == (0, True), done.text
    timed = {"report.html": None}  # It holds measured seconds.
    assert results(project / "broken") | timed == results(project / "whole") | timed


def test_deleted_results_and_mended_inputs_are_redone(command, patches, tmp_path):
    out = tmp_path / "out"
    words = ("synth", patches, out, "--per-class", 9)
    (patches / "a/0.png").write_bytes(b"")
    assert command(*words).status == 3
    save(patches / "a/0.png", crop(0))
    assert command(*words).status == 0
    whole, kept = results(out), times(out, "images/a/*")
    next(out.glob("images/b/*")).unlink()
    assert "only what is missing" in command(*words).text
    assert (results(out), times(out, "images/a/*"), len(kept)) == (whole, kept, 9)


def test_an_interrupted_jobs_workers_end_before_it_raises(cluster, patches, tmp_path):
    out = tmp_path / "out"

    def interrupt():
        wait_until(lambda: any(out.glob(".pass-ray-work/*/batches/*/*.arrow")))
        os.kill(os.getpid(), signal.SIGINT)

    slow = pass_ray.FeatureSettings(size=1024, downsample=(1,), sigma=(0.2,), denoise=True)
    for index in range(60):
        save(patches / f"a/more{index}.png", crop(index))
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        pass_ray.features(patches, out, slow)
    assert not ray_workers("MapWorker")
    stopped = results(out)
    time.sleep(1)
    assert results(out) == stopped
    settings = pass_ray.FeatureSettings(downsample=(1,), sigma=(0,))
    pass_ray.features(patches, out, settings, pass_ray.DeviceOptions(overwrite=True))
    assert pd.read_parquet(out / "features")["sigma"].tolist() == [0] * 72


TWO_THREADS = """
import faulthandler, os, signal, sys, threading
from concurrent.futures import ThreadPoolExecutor
import pass_ray

def state():
    handlers = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    streams = [sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino]
    hooks = [sys.excepthook, threading.excepthook, faulthandler.is_enabled()]
    return handlers, streams, hooks, dict(os.environ)

settings, before = pass_ray.SynthSettings, state()
with ThreadPoolExecutor() as threads:
    jobs = [
        threads.submit(pass_ray.synthesize, sys.argv[1], f"out{n}", settings(per_class=n))
        for n in (2, 100)
    ]
    while not all(job.done() for job in jobs):
        assert state()[1] == before[1]
        threading.Event().wait(0.1)
assert [job.result().counts["images"] for job in jobs] == [4, 200]
assert state() == before, (state()[:3], state()[3].items() ^ before[3].items())
print("still heard")
"""


def test_jobs_in_two_threads_leave_the_process_as_it_was(patches, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", TWO_THREADS, patches], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "still heard"), done.stderr
    assert "INFO" not in done.stderr
