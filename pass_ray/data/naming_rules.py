"""What the file names and labels of Camelyon, KBSMC and TCGA say."""

import re

from pass_ray.io.names import NORMAL, TRAIN, TUMOR, VALIDATION

_TUMOR_WORDS = ("tumor", "tumour", "metastases", "metastasis")
_NORMAL_WORDS = ("normal", "negative")
ANNOTATION_CLASSES = {
    **dict.fromkeys((*_TUMOR_WORDS, "_0", "_1"), TUMOR),
    **dict.fromkeys((*_NORMAL_WORDS, "_2", "exclusion"), NORMAL),
}
METASTASIS_SIZES = ("itc", "micro", "macro")
SLIDE_CLASSES = {
    **dict.fromkeys((*_TUMOR_WORDS, *METASTASIS_SIZES), TUMOR),
    **dict.fromkeys(_NORMAL_WORDS, NORMAL),
}

_TCGA_PATIENT = r"TCGA-[0-9A-Z]{2}-[0-9A-Z]{4}"
PATIENT_HINT = r"TCGA-|_node_\d"  # Quick to search for in a million paths.
_PATIENT = re.compile(rf"{_TCGA_PATIENT}(?![0-9A-Za-z])|patient_\d{{3}}(?=_node_\d)")

_CAMELYON16 = re.compile(r"(normal|tumor|test)_\d{3}")
_CAMELYON17 = re.compile(r"patient_\d{3}_node_\d")
_PARTLY_ANNOTATED = {
    "test_114",
    *(
        f"tumor_{n:03d}"
        for n in (10, 15, 18, 20, 25, 29, 33, 34, 44, 46, 51, 54, 55, 56, 67, 79, 85, 92, 95, 110)
    ),
}

_KBSMC_SPLITS = {
    folder: split
    for split, folders in {
        TRAIN: "1010711 1010712 1010713 1010715 wsi_00016 tma01 tma02 tma03 tma05 wsi01",
        VALIDATION: "1010716 wsi_00018 tma06 wsi03",
        "test1": "1010714 wsi_00017 tma04 wsi02",
    }.items()
    for folder in folders.split()
}
_KBSMC_FIRST = re.compile(rf"(?:^|/)({'|'.join(_KBSMC_SPLITS)})/[^/]*_([0-3])\.\w+$")
_KBSMC_TEST2 = re.compile(r"(?:^|/)(wsi_\d{3})/[^/]+/[^/]*_([1-4])\.\w+$")


def patient_in(text: str) -> str:
    """The last TCGA or Camelyon17 patient in a name or a path, or ""."""
    return str(["", *_PATIENT.findall(text)][-1])


def tcga_barcodes(stem: str) -> list[str]:
    """The barcodes that a TCGA file's name starts with, from the slide's to the patient's."""
    if not re.match(_TCGA_PATIENT, stem, re.IGNORECASE):
        return []
    fields = stem.partition(".")[0].split("-")
    patient = "-".join(fields[:3])
    longer = ["-".join(fields[:count]) for count in range(len(fields), 3, -1)]
    sample = [f"{patient}-{fields[3][:2]}"] if longer else []  # Without the vial's letter.
    return [*longer, *sample, patient]


def camelyon16_kind(stem: str) -> str:
    """Which of normal, tumor and test a Camelyon16 slide is, or "" for any other name."""
    match = _CAMELYON16.fullmatch(stem.lower())
    return match[1] if match else ""


def is_fully_annotated(stem: str) -> bool:
    """Whether this names a Camelyon slide on which all tumour is outlined."""
    name = stem.lower()
    is_camelyon = _CAMELYON16.fullmatch(name) or _CAMELYON17.fullmatch(name)
    return bool(is_camelyon) and name not in _PARTLY_ANNOTATED


def kbsmc_row(path: str) -> tuple[str, str, str, str] | None:
    """A KBSMC patch's (path, label, split, group), or None for any other path."""
    if match := _KBSMC_FIRST.search(path):
        return path, match[2], _KBSMC_SPLITS[match[1]], match[1]
    if match := _KBSMC_TEST2.search(path):
        return path, str(int(match[2]) - 1), "test2", match[1]  # test2 counts grades from 1.
    return None
