import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest

from pass_ray.data.manifest import load_manifest
from pass_ray.pipelines import synth, synth_tasks
from tests.making import BIN, ROOT, crop, load, results, save, write_patches
from tests.slides import pyramid, tissue_of


def assert_each_pixel_is_its_donors(data, out, per_class):
    originals = load_manifest(str(data)).set_index("path")
    made = pd.read_parquet(out / "manifest.parquet")
    assert made["label"].value_counts().to_dict() == dict.fromkeys(originals["label"], per_class)
    for row in made.itertuples():
        donors = originals.loc[list(row.sources)]
        assert len(set(row.sources)) == 4
        assert (set(donors["label"]), set(donors["split"])) == ({row.label}, {"train"})
        image = load(out / row.path)
        regions = load(io.BytesIO(row.regions))
        assert set(np.unique(regions)) == {0, 1, 2, 3}
        for index, source in enumerate(row.sources):
            assert np.array_equal(image[regions == index], load(source)[regions == index])
    assert len(load_manifest(str(out))) == len(made)


def test_each_pixel_of_real_tissue_is_its_named_donors(command, real_data, tmp_path):
    assert command("synth", real_data / "crc.csv", tmp_path, "--per-class", 12).status == 0
    assert_each_pixel_is_its_donors(real_data / "crc.csv", tmp_path, 12)


def submit(cluster, *words):
    line = [BIN / "ray", "job", "submit", "--address", cluster, *map(str, words)]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_way_of_running_gives_the_same_bytes_all_from_donors(command, cluster, tmp_path):
    counts = {"train/a": 9, "train/b": 9, "test/a": 3, "test/b": 3}
    data = write_patches(tmp_path / "data", counts, side=64)
    flags = ("--per-class", 20, "--workers")
    assert command("synth", data, tmp_path / "command", *flags, 1).status == 0
    assert_each_pixel_is_its_donors(data, tmp_path / "command", 20)
    uploading = ("--working-dir", ".", "--", "python", "jobs/synth.py")
    submit(cluster, *uploading, data, tmp_path / "upload", *flags, 2)
    log = submit(cluster, "--", "jobs/synth.py", data, tmp_path / "bare", *flags, 2)
    assert f"Results are in {tmp_path / 'bare'}" in log
    for other in ("upload", "bare"):
        assert results(tmp_path / other) == results(tmp_path / "command")


def test_a_very_large_set_of_tiles_is_sampled_and_still_balanced(command, tmp_path, monkeypatch):
    for name, width in {"normal_001": 768, "other": 512}.items():
        pyramid(tmp_path / f"{name}.tif", tissue_of(128, width))
    (tmp_path / "s.csv").write_text("path,label\nnormal_001.tif,normal\nother.tif,tumor\n")
    assert command("tile", tmp_path / "s.csv", tmp_path / "tiles", "--tile-size", 64).status == 0
    monkeypatch.setattr(synth, "_MOST_TILES_HELD", 20)
    monkeypatch.setattr(synth, "_SAMPLED_PER_CLASS", 5)
    monkeypatch.setattr(synth_tasks, "copying_pays", lambda *_: True)
    done = command("synth", tmp_path / "tiles", tmp_path / "out", "--per-class", "balance")
    assert (done.status, "Reading donors" in done.text) == (0, True), done.text
    made = pd.read_parquet(tmp_path / "out/manifest.parquet")
    assert made["label"].tolist() == ["tumor"] * (24 - 16)
    assert made["source_ids"].explode().nunique() == 5


@pytest.mark.slow
def test_a_submitted_job_without_arguments_runs_the_demo_outside_the_upload(cluster):
    log = submit(cluster, "--working-dir", ".", "--", "python", "jobs/synth.py")
    preview = [line for line in log.splitlines() if line.startswith("Open ")][-1][5:]
    assert "labels are made up" in log
    assert "/pass-ray-results/demo-output/" in preview
    assert "working_dir_files" not in preview
    assert load(preview).ndim == 3


def test_bad_donors_are_named_and_replaced(command, tmp_path):
    data = write_patches(tmp_path / "data", {"a": 4, "b": 9})
    (data / "a/empty.png").touch()
    (data / "a/cut.png").write_bytes((data / "a/0.png").read_bytes()[:900])
    save(data / "a/larger.JPG", crop(1, 60))
    words = (
        "synth",
        data,
        tmp_path / "out",
        "--per-class",
        "balance",
        "--method",
        "rec",
        "--parts",
        5,
        "--format",
        "jpg",
    )
    done = command(*words)
    assert done.status == 3
    assert "commonest, 48 x 48" in done.text
    assert "cut.png" in done.text
    assert pd.read_csv(tmp_path / "out/rejected.csv")["path"].tolist() == [
        str(data / "a/cut.png"),
        str(data / "a/empty.png"),
    ]
    made = pd.read_parquet(tmp_path / "out/manifest.parquet")
    assert made["label"].tolist() == ["a", "a"]
    assert not any("cut" in source or "empty" in source for source in made["source_ids"].explode())
    again = command(*words)
    assert (again.status, "already finished" in again.text) == (3, True)


def test_too_few_readable_donors_leaves_out_ready_for_the_fix(command, patches, tmp_path):
    (patches / "b/0.png").write_bytes(b"")
    done = command("synth", patches, tmp_path / "out", "--parts", 6, "--per-class", 2)
    assert (done.status, "'b' has 5" in done.text, "0.png" in done.text) == (2, True, True)
    assert not (tmp_path / "out/run.json").exists()


def test_hostile_labels_stay_text_and_inside_out(command, patches, tmp_path):
    labels = ["../../up", "/abs", "=cmd()", "<b>", "None", ".."]
    paths = sorted(map(str, patches.glob("*/*")))
    pd.DataFrame({"path": paths, "label": labels * 2}).to_csv(tmp_path / "m.csv", index=False)
    out = tmp_path / "deep/er/out"
    assert (
        command(
            "synth", tmp_path / "m.csv", out, "--parts", 2, "--per-class", 1, "--size", 32
        ).status
        == 0
    )
    assert sorted(load_manifest(str(out))["label"]) == sorted(labels)
    assert (
        len(list(out.glob("images/*/*.png"))) == len(list((tmp_path / "deep").rglob("slic*"))) == 6
    )


def test_config_sets_what_flags_do_not(command, patches, tmp_path):
    (tmp_path / "c.toml").write_text('method = "rec"\nper-class = 2\nparts = 2\n')
    out = patches / "out"
    words = ("synth", patches, out, "--config", tmp_path / "c.toml", "--parts", 3)
    assert command(*words).status == 0
    settings = json.loads((out / "run.json").read_text())["settings"]
    assert (settings["method"], settings["per_class"], settings["parts"]) == ("rec", 2, 3)
    assert "already finished" in command(*words).text  # OUT inside DATA is not new input.
    assert "itself" in command("check", out / "images").text
    save(patches / "a/0.png", crop("changed"))
    assert "inputs have changed" in command(*words).text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--parts", 7], "'a' has 6, 'b' has 6"),
        (["--parts", 257], "from 2 to 256"),
        (["--per-class", "balance"], "already balanced"),
        (["--per-class", 0], "--per-class"),
        (["--method", "grid"], "slic"),
        (["--config", "missing.toml"], "missing.toml"),
        (["--colour"], "--colour"),
    ],
)
def test_wrong_settings_exit_with_2_and_write_nothing(command, patches, tmp_path, flags, message):
    done = command("synth", patches, tmp_path / "out", *flags)
    assert (done.status, message in done.text, "Traceback" in done.text) == (2, True, False)
    assert not (tmp_path / "out").exists()
