"""Run folders of format 1, which list patterns rather than files and hash absolute paths."""

import hashlib
from fnmatch import fnmatchcase

import pandas as pd
from pyarrow import fs, parquet

from pass_ray.io import storage
from pass_ray.io.rows import places, row_batches
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.inventory import FileRecord
from pass_ray.runs.record import MANIFEST_FILE, RUN_FILE, WORK_FOLDER, Record

_COPYING_NS = 10**9  # In a copied folder, files may be this much later than run.json.
_UNKNOWN = -1


def with_files(out: str, record: Record) -> Record:
    """`record` with the `files` of format 2.

    A file is the run's if it fits the run's patterns, its tables name it where they name such
    files, and it is no later than the run's last write. Format 1 refused to start beside any other.
    """
    present = storage.list_files(out)
    own = [name for name in present if name == RUN_FILE or name.startswith(f"{WORK_FOLDER}/")]
    ended = max(present[name].mtime_ns for name in own) + _COPYING_NS
    names = {name for name in present if any(fnmatchcase(name, p) for p in record["outputs"])}
    if record["finished"]:
        listed = _listed_files(out, present)
        if listed:
            names = {n for n in names if not n.startswith(("images/", "slides/", "overviews/"))}
        optional = ("metrics.json", "rejected.csv")
        fixed = {p for p in record["outputs"] if not {"*", "["} & set(p) and p not in optional}
        names |= listed | fixed
    files = {}
    for name in sorted(names):
        if name not in present:
            files[name] = str(FileRecord(_UNKNOWN, _UNKNOWN, _UNKNOWN))
        elif present[name].mtime_ns <= ended:
            files[name] = str(FileRecord(present[name].size, present[name].mtime_ns, _UNKNOWN))
    return {**record, "files": files}


def read_slides_table(out: str) -> pd.DataFrame:
    """slides.csv as text, without the apostrophes that guard spreadsheets."""
    with storage.open_file(storage.join(out, "slides.csv")) as file:
        slides = pd.read_csv(file, dtype="str", keep_default_na=False)
    return slides.replace(r"^'(?=[-=+@])", "", regex=True)


def _listed_files(out: str, present: dict[str, fs.FileInfo]) -> set[str]:
    names: set[str] = set()
    if "slides.csv" in present:
        slides = read_slides_table(out)
        for column in {"overview", "heatmap", "outlines"} & set(slides):
            names |= set(slides[column]) - {""}
    if MANIFEST_FILE in present:
        with storage.open_file(storage.join(out, MANIFEST_FILE)) as file:
            paths = parquet.read_table(file, columns=["path"])["path"].unique().to_pylist()
        names |= {path for path in paths if path.startswith("images/")}
    return names


def has_same_inputs(out: str, record: Record, inputs: Inputs) -> bool:
    """Whether the run in `out` read `inputs`, as they are now."""
    if inputs.is_cohort:
        return _has_same_slides(out, record, inputs)
    hashed = hashlib.sha256()
    described = [name for name in ("id", "label", "split", "group", "mpp") if name in inputs.rows]
    for some in row_batches(inputs.rows, 50_000):
        for column in (*(some[name] for name in described), places(some)):
            hashed.update("\0".join(column.astype("str").fillna("").tolist()).encode())
    for stamp in storage.stamps(inputs.files):
        hashed.update(repr(stamp).encode())
    return bool(record["fingerprint"] == hashed.hexdigest() + inputs.context)


def _has_same_slides(out: str, record: Record, inputs: Inputs) -> bool:
    """The same slides, labels and model, with no input later than the run."""
    if not storage.exists(storage.join(out, "slides.csv")):
        return False
    slides = read_slides_table(out)
    columns = ["slide", "path", "split", "group"]
    same = sorted(slides[columns].values.tolist()) == sorted(inputs.rows[columns].values.tolist())
    ended = storage.info(storage.join(out, RUN_FILE)).mtime_ns
    stamps = storage.stamps([*inputs.sources, *inputs.files])
    newer = any(stamp and stamp[1] > ended for stamp in stamps)
    return same and not newer and record["fingerprint"][64:] == inputs.context
