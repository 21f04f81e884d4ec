"""Inputs for tests, and ways to read results."""

import hashlib
import socket
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from skimage import data

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
_tissue = cache(data.immunohistochemistry)


def crop(key, side=48):
    """A piece of real tissue that differs for each key."""
    rng = np.random.default_rng(list(str(key).encode()))
    y, x = rng.integers(0, 512 - side, 2)
    return np.ascontiguousarray(_tissue()[y : y + side, x : x + side])


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def load(path):
    return np.asarray(Image.open(path))


def write_patches(folder, counts, side=48):
    for subfolder, count in counts.items():
        for index in range(count):
            save(folder / subfolder / f"{index}.png", crop((subfolder, index), side))
    return folder


def results(out):
    """A digest of each file that a job wrote, but for its record and lock."""
    files = (path for path in Path(out).rglob("*") if path.is_file())
    return {
        str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
        if path.name not in ("run.json", ".lock")
    }


def written(out, pattern):
    """The files of a run that fit `pattern`, whether the run has finished or still stages them."""
    return [*Path(out).glob(pattern), *Path(out).glob(f".pass-ray-work/*/out/{pattern}")]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


TINY_TRAINING = (
    "--backbone",
    "test_resnet",
    "--weights",
    "random",
    "--size",
    32,
    "--batch-size",
    8,
    "--learning-rate",
    0.01,
)


def write_learnable(folder, counts):
    """Patches for each "split/class" or "class". Classes whose names end in b are bluer."""
    for subfolder, count in counts.items():
        for index in range(count):
            image = crop((subfolder, index), 40)
            save(
                folder / subfolder / f"{index}.png",
                image[..., ::-1] // 2 if subfolder.endswith("b") else image,
            )
    return folder


def write_cohort(folder, patients=8, each=4):
    """A table of learnable patches, with `each` of the classes a and b from every patient."""
    write_learnable(folder, dict.fromkeys("ab", patients * each))
    lines = [
        f"{label}/{index}.png,{label},patient{index % patients}"
        for label in "ab"
        for index in range(patients * each)
    ]
    (folder / "table.csv").write_text("\n".join(["path,label,group", *lines]))
    return folder / "table.csv"


def ray_workers(title):
    """The live workers, of Rays that this process started, whose titles hold `title`."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(process.cmdline()[:1]):
                found.append(process)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def manifest_of(labels, groups="", splits="train"):
    """Rows with no pixels."""
    ids = [f"p{index:04d}" for index in range(len(labels))]
    rows = pd.DataFrame({"id": ids, "path": ids, "label": labels, "group": groups, "split": splits})
    return rows.astype("str").assign(target=pd.factorize(np.asarray(labels), sort=True)[0])
