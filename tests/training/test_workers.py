"""Real gloo workers, with unequal shares of each batch, against one plain worker."""

import os
import subprocess
import sys

import pytest
import torch

from tests.making import ROOT
from tests.training.workers import CASES

WORKERS = 3


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What one worker computed alone, and what each of the group did."""
    folder = tmp_path_factory.mktemp("workers")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", "tests.training.workers", str(folder), str(WORKERS)]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=300)
    shared = [torch.load(folder / f"{rank}.pt") for rank in range(WORKERS)]
    return torch.load(folder / "alone.pt"), shared


@pytest.mark.parametrize("case", CASES)
def test_workers_compute_what_one_does(results, case):
    alone, shared = results
    expected = alone[case]
    tolerance = 0.05 if case == "bfloat16" else 1e-6
    for rank, found in enumerate(result[case] for result in shared):
        mine = expected | {"outputs": expected["outputs"][rank::WORKERS]}
        torch.testing.assert_close(found, mine, atol=tolerance, rtol=tolerance)
        torch.testing.assert_close(found["state"], shared[0][case]["state"], atol=0, rtol=0)
    assert all(gradient.any() for gradient in list(expected["gradients"].values())[-2:])
