"""Each `sh` and `python` example in docs/, in order, in a folder where the demo has run."""

import re
import shlex

import pytest

from pass_ray.pipelines.demo import demo
from tests.making import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))
# The tests download no weights, and have no time for a real network.
SMALL = ["--backbone", "test_resnet", "--weights", "random", "--size", "32"]


@pytest.fixture(scope="module")
def folder(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    assert demo(folder / "demo-output").counts["images"] == 48
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_and_links_lead_somewhere(command, folder, page, monkeypatch):
    monkeypatch.chdir(folder)
    for language, example in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(example, {})
            continue
        for _, job, *words in map(shlex.split, example.splitlines()):
            done = command(job, *words, *SMALL * (job in ("train", "sweep")))
            assert done.status == 0, done.text
    assert all(
        (page.parent / target).exists()
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    )
