"""Which file in --annotations is for which slide."""

from collections import defaultdict
from pathlib import PurePosixPath

import pandas as pd

from pass_ray.data.file_lookup import name_key
from pass_ray.data.folders import users_files
from pass_ray.data.slide_kinds import slide_stem
from pass_ray.io import storage
from pass_ray.io.names import file_name
from pass_ray.messages import counted, name_some, require, say
from pass_ray.runs.record import read_record
from pass_ray.tiling.annotation_formats import ANNOTATION_SUFFIXES, THROUGH_QUPATH

_UNREAD_SUFFIXES = (".ndpa", ".qpdata", ".roi", ".itn", ".sis", ".xml.gz", ".geojson.gz")


def match_annotations(slides: pd.DataFrame, folder: str) -> dict[str, str]:
    """Each slide's annotation file in `folder`, by the slide's id.

    A file has its slide's name, with or without the ending, and lies in a folder named as the
    slide's if that is not enough. Raises InputError for a file that matches no slide or several,
    and for a slide whose only outlines are of a kind that is not read.
    """
    require(storage.is_folder(folder), f"--annotations {folder} is not a folder.")
    paths = dict(zip(slides["id"], map(PurePosixPath, slides["path"]), strict=True))
    by_name = defaultdict(list)
    for slide, path in paths.items():
        for key in set(map(name_key, (path.name, path.stem, slide_stem(path.name)))):
            by_name[key].append(slide)
    by_id = {name_key(file_name(slide)): [slide] for slide in paths}

    def slides_of(file: PurePosixPath) -> list[str]:
        key = name_key(file.stem).removesuffix(".outlines")  # As `predict` names its own.
        return by_name.get(key) or by_id.get(key, [])

    # In a job's OUT, the other files are that job's records.
    files = users_files(folder, (".geojson",)) if read_record(folder) else users_files(folder)
    matched: dict[str, str] = {}
    others = []
    for file in map(PurePosixPath, files):
        if file.suffix.lower() not in ANNOTATION_SUFFIXES:
            others.append(file)
            continue
        found = slides_of(file)
        require(found, f"The annotation file {file} matches no slide. Rename it, or move it away.")
        if len(found) > 1:
            found = [slide for slide in found if paths[slide].parent.name == file.parent.name]
        require(
            len(found) == 1,
            f"{file} could be for several slides. Put it in a folder named as its slide's is.",
        )
        require(found[0] not in matched, f"The slide {found[0]} has two annotation files.")
        matched[found[0]] = storage.join(folder, str(file))

    slide_folders = {path.parent for path in paths.values()}
    unused = []
    for file in others:
        is_outlines = file.name.lower().endswith(_UNREAD_SUFFIXES)
        if not is_outlines and PurePosixPath(folder, file).parent in slide_folders:
            continue  # The slides themselves, and what came with them.
        found = slides_of(file)
        require(
            set(found) <= set(matched) if found else not is_outlines,
            f"The outlines in {file} are of a kind that pass-ray does not read. {THROUGH_QUPATH}",
        )
        unused.append(file)
    if unused:
        say(f"Ignored {counted(len(unused), 'file')} in --annotations: {name_some(unused, 3)}")
    return matched
