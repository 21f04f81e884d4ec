"""Which files in a folder or table are slides, and the id of each."""

from collections import Counter
from contextlib import suppress
from pathlib import PurePosixPath

import openslide
import pandas as pd

from pass_ray.io import storage
from pass_ray.io.folders import users_files
from pass_ray.io.images import IMAGE_SUFFIXES, UnreadableError
from pass_ray.io.manifest import read_table, tidy_columns
from pass_ray.io.run import read_record
from pass_ray.io.slides import BLOCK, Slide
from pass_ray.messages import name_some, require
from pass_ray.settings.data import DataSettings

SLIDE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".ndpi", ".scn", ".mrxs"),
    *(".bif", ".vms", ".vmu", ".svslide", ".dcm", ".czi"),
)


def holds_slides(source: str, settings: DataSettings = DataSettings()) -> bool:
    """Whether `source` gives slides rather than patches. A TIFF may be either."""
    require(storage.exists(source), f"{source} does not exist.")
    known = SLIDE_SUFFIXES + IMAGE_SUFFIXES
    if storage.is_folder(source):
        files = [] if read_record(source) else users_files(source, known)
        paths = [storage.join(source, file) for file in files]
    elif source.lower().endswith(known):
        paths = [source]
    else:
        rows = tidy_columns(read_table(source, ("path",)), storage.parent(source), source)
        paths = [] if "box_size" in rows else rows["path"].tolist()
    candidates = [path for path in paths if path.lower().endswith(SLIDE_SUFFIXES)]
    if any(not path.lower().endswith(IMAGE_SUFFIXES) for path in candidates):
        return True
    for path in candidates[:3]:
        with suppress(UnreadableError):
            sizes = Slide(path).sizes
            return len(sizes) > 1 or max(sizes[0]) > BLOCK
    return False


def list_slides(source: str) -> pd.DataFrame:
    """A row for each slide, with the manifest's text columns and any others of its table."""
    require(storage.exists(source), f"{source} does not exist.")
    folder = storage.parent(source)
    if storage.is_folder(source):
        folder, paths = source, _one_file_each(source, users_files(source, SLIDE_SUFFIXES))
        require(paths, f"{source} holds no slides ({', '.join(SLIDE_SUFFIXES)}).")
        rows = pd.DataFrame({"path": paths})
    elif source.lower().endswith(SLIDE_SUFFIXES):
        rows = pd.DataFrame({"path": [storage.name(source)]})
    else:
        rows = read_table(source, ("path",))
    has_ids = "id" in rows
    rows = tidy_columns(rows, folder, source)
    if not has_ids:  # The file's stem, or the whole path as written where stems clash.
        stems = [PurePosixPath(path).stem for path in rows["path"]]
        uses = Counter(map(str.lower, stems))
        rows["id"] = [
            stem if uses[stem.lower()] == 1 else path
            for stem, path in zip(stems, rows["id"], strict=True)
        ]
    repeated = rows["id"][rows["id"].duplicated() | rows["path"].duplicated()]
    require(repeated.empty, f"{source} lists {name_some(repeated)} more than once.")
    return rows


def _one_file_each(folder: str, paths: list[str]) -> list[str]:
    """A DICOM slide is a series of files, any of which opens it all."""

    def identity(path: str) -> object:
        if not path.lower().endswith(".dcm"):
            return path
        try:
            with openslide.OpenSlide(storage.join(folder, path)) as slide:
                return storage.parent(path), slide.properties["dicom.SeriesInstanceUID"]
        except (openslide.OpenSlideError, KeyError):
            return path  # Rejected later, with the reason.

    return sorted({identity(path): path for path in reversed(paths)}.values())
