import json
from pathlib import Path

import pytest

from pass_ray import InputError, SynthSettings
from pass_ray.io import storage
from pass_ray.io.run import open_run


def opened(out, parts=4, inputs="x", overwrite=False):
    return open_run(
        str(out), "synth", SynthSettings(parts=parts), inputs, ["made/*.txt"], overwrite
    )


@pytest.fixture
def out(tmp_path):
    with opened(tmp_path) as run:
        storage.write_bytes(run.path("made/1.txt"), b"ours")
        run.finish({}, {}, "")
    return tmp_path


def test_a_finished_run_is_recognised(out):
    with opened(out) as run:
        assert run.finished


@pytest.mark.parametrize(
    ("change", "message"),
    [({"parts": 2}, "--parts was 4"), ({"inputs": "y"}, "inputs have changed")],
)
def test_another_run_is_refused(out, change, message):
    with pytest.raises(InputError, match=message), opened(out, **change):
        pass
    assert (out / "made/1.txt").exists()


def test_overwrite_removes_only_our_files(out):
    for name in ("notes.txt", "made/mine.png"):
        (out / name).write_text("the user's")
    with opened(out, parts=2, overwrite=True) as run:
        assert not run.finished
    assert set(storage.list_files(str(out))) - {".lock"} == {
        "run.json",
        "notes.txt",
        "made/mine.png",
    }


@pytest.mark.parametrize("name", ["made/1.txt", "run.json"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    storage.write_bytes(str(tmp_path / name), b"{}")
    with pytest.raises(InputError, match="did not write"), opened(tmp_path, overwrite=True):
        pass
    assert (tmp_path / name).read_text() == "{}"


def test_a_busy_out_is_refused(tmp_path):
    with opened(tmp_path), pytest.raises(InputError, match="Another job"), opened(tmp_path):
        pass


def test_a_newer_format_is_refused(out):
    record = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps({**record, "format_version": 99}))
    with pytest.raises(InputError, match="newer"), opened(out):
        pass


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="full"), storage.writing(str(tmp_path / "a")) as partial:
        Path(partial).write_text("half")
        raise OSError("full")
    assert not list(tmp_path.iterdir())
