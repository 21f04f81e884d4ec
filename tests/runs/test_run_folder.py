"""The rules for an OUT, with a job that writes one file for each of its inputs."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from pass_ray import InputError, SynthSettings
from pass_ray.io import storage
from pass_ray.runs import publishing
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard
from tests.making import results


class Job:
    """Copies each file of `data`. `done` lists those that the last call worked on."""

    def __init__(self, folder):
        self.data, self.out = folder / "data", folder / "out"

    def opened(self, parts=4, overwrite=False, out=None):
        paths = sorted(self.data.iterdir())
        names = [path.name for path in paths]
        rows = pd.DataFrame({"id": names, "slide": names, "path": list(map(str, paths))})
        inputs, settings = Inputs([str(self.data)], rows), SynthSettings(parts=parts)
        out = storage.absolute(out or self.out)
        return open_run(out, "synth", settings, inputs, ["summary.txt"], overwrite, True)

    def __call__(self, parts=4, overwrite=False, stop=None, **options):
        self.done = []
        with self.opened(parts, overwrite, **options) as run:
            if run.finished:
                return
            rows = run.inputs.rows
            paths = {run.inputs.key(rows.iloc[[n]]): Path(p) for n, p in enumerate(rows["path"])}
            store = run.result_shards(list(paths))
            for key in store.pending():
                if stop and self.done:
                    raise stop
                shard = Shard()
                content = paths[key].read_bytes() * parts
                shard.write_file(run.staging, f"made/{paths[key].name}", content)
                store.write(key, shard)
                self.done.append(paths[key].name)
            storage.write_bytes(run.path("summary.txt"), f"{len(paths)} by {parts}".encode())
            run.finish({}, {}, "")


@pytest.fixture
def fresh(tmp_path):
    job = Job(tmp_path)
    for name in "ab":
        storage.write_bytes(str(job.data / name), name.encode())
    return job


@pytest.fixture
def job(fresh):
    fresh()
    return fresh


def test_a_finished_run_is_recognised_and_another_is_refused(job):
    job()
    assert job.done == []
    with pytest.raises(InputError, match="--parts was 4"):
        job(parts=2)
    assert (job.out / "made/a").read_text() == "aaaa"


@pytest.mark.parametrize("stop", [InputError, KeyboardInterrupt, OSError])
def test_old_results_stay_until_the_new_ones_are_whole(job, stop):
    before = results(job.out)
    with pytest.raises(stop):
        job(parts=2, overwrite=True, stop=stop)
    assert before.items() <= results(job.out).items()
    assert (results(job.out) == before) == (stop is InputError)
    job()
    assert job.done == []


def test_the_same_command_resumes_even_with_overwrite(job):
    with pytest.raises(KeyboardInterrupt):
        job(parts=2, overwrite=True, stop=KeyboardInterrupt)
    job(parts=2, overwrite=True)
    assert (job.done, (job.out / "made/a").read_text()) == (["b"], "aa")
    job(parts=2, overwrite=True)
    assert job.done == ["a", "b"]


def test_a_run_never_takes_the_shards_of_another(fresh):
    with pytest.raises(KeyboardInterrupt):
        fresh(parts=2, stop=KeyboardInterrupt)
    fresh(parts=3, overwrite=True)
    assert (fresh.done, (fresh.out / "made/a").read_text()) == (["a", "b"], "aaa")
    assert not (fresh.out / ".pass-ray-work").exists()


def test_a_refused_first_run_leaves_no_folder(fresh):
    with pytest.raises(InputError):
        fresh(stop=InputError)
    assert not fresh.out.exists()


def test_a_kill_among_the_moves_is_completed(job, monkeypatch):
    moved, move = [], storage.move

    def move_once(*paths):
        if moved:
            raise KeyboardInterrupt
        moved.append(move(*paths))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publishing.storage, "move", move_once)
        job(parts=3, overwrite=True)
    assert not json.loads((job.out / "run.json").read_text())["finished"]
    job(parts=3)
    assert [path.read_text() for path in sorted(job.out.glob("made/*"))] == ["aaa", "bbb"]
    assert (job.done, (job.out / "summary.txt").read_text()) == ([], "2 by 3")


def test_only_what_is_missing_new_or_changed_is_done(job):
    (job.out / "made/b").unlink()
    job()
    assert (job.done, (job.out / "made/b").read_text()) == (["b"], "bbbb")
    (job.out / "summary.txt").unlink()
    job()
    assert (job.done, (job.out / "summary.txt").exists()) == ([], True)
    (job.data / "a").write_text("new")
    (job.data / "c").write_text("c")
    job()
    assert (job.done, (job.out / "made/a").read_text()) == (["a", "c"], "new" * 4)


def test_results_of_an_input_that_is_gone_go_only_with_overwrite(job):
    (job.data / "a").unlink()
    with pytest.raises(InputError, match="results for 1 other slide: a"):
        job()
    job(overwrite=True)
    assert (job.done, os.listdir(job.out / "made")) == ([], ["b"])


def test_other_data_with_the_same_names_is_refused(job):
    job.data = shutil.copytree(job.data, job.data.with_name("other"), copy_function=shutil.copy)
    with pytest.raises(InputError, match="inputs have changed"):
        job()


def test_overwrite_removes_only_recorded_files(job):
    (job.data / "a").unlink()
    for name in ("notes.txt", "made/a.corrected"):
        (job.out / name).write_text("the user's")
    job(parts=2, overwrite=True)
    assert set(results(job.out)) == {"notes.txt", "made/a.corrected", "made/b", "summary.txt"}


def test_an_edited_file_is_never_replaced_but_a_copied_one_is(job):
    copy = shutil.copytree(job.out, job.out.with_name("copy"), copy_function=shutil.copy)
    job(parts=2, overwrite=True, out=copy)
    (job.out / "made/a").write_text("edit")  # Of the same size.
    with pytest.raises(InputError, match="edited since: made/a"):
        job(parts=2, overwrite=True)
    assert job.done == []
    (job.data / "c").write_text("c")
    job()
    (job.data / "a").write_text("new")
    with pytest.raises(InputError, match="edited since: made/a"):
        job()
    assert (job.out / "made/a").read_text() == "edit"
    (job.out / "made/a").unlink()
    job()
    assert (job.done, (job.out / "made/a").read_text()) == ([], "new" * 4)


def test_a_link_into_another_run_is_never_followed(job):
    other = shutil.copytree(job.out, job.out.with_name("other"))
    shutil.rmtree(job.out / "made")
    (job.out / "made").symlink_to(other / "made")
    with pytest.raises(InputError, match="did not write"):
        job(parts=2, overwrite=True)
    assert (other / "made/a").read_text() == "aaaa"


@pytest.mark.parametrize("name", ["made/a", "summary.txt", "run.json"])
def test_a_users_file_is_never_replaced(fresh, name):
    storage.write_bytes(str(fresh.out / name), b"{}")
    with pytest.raises(InputError, match="did not write"):
        fresh(overwrite=True)
    assert (fresh.out / name).read_text() == "{}"


@pytest.mark.parametrize("out", ["data", "data/../data/", ".", "link", "elsewhere"])
def test_an_out_that_is_or_holds_an_input_is_refused(fresh, tmp_path, out):
    (tmp_path / "link").symlink_to(fresh.data)
    storage.write_bytes(str(tmp_path / "elsewhere/c"), b"c")
    (fresh.data / "c").symlink_to(tmp_path / "elsewhere/c")
    before = results(tmp_path)
    with pytest.raises(InputError, match="is or holds the input"):
        fresh(overwrite=True, out=f"{tmp_path}/{out}")
    assert results(tmp_path) == before


def test_a_busy_out_is_refused(fresh):
    with fresh.opened(), pytest.raises(InputError, match="Another job"):
        fresh()


def test_a_newer_format_is_refused(job):
    record = json.loads((job.out / "run.json").read_text())
    (job.out / "run.json").write_text(json.dumps({**record, "format_version": 99}))
    with pytest.raises(InputError, match="newer"):
        job()


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="full"), storage.writing(str(tmp_path / "a")) as partial:
        Path(partial).write_text("half")
        raise OSError("full")
    assert not list(tmp_path.iterdir())
