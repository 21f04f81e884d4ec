"""run.json, which marks a folder as a job's OUT and says what the job did."""

import json
from typing import Any

from pass_ray.io import storage
from pass_ray.messages import require

FORMAT_VERSION = 2
RUN_FILE = "run.json"
MANIFEST_FILE = "manifest.parquet"
REJECTED_FILE = "rejected.csv"
WORK_FOLDER = ".pass-ray-work"

Record = dict[str, Any]


def read_json(path: str) -> Any:
    """The content of a JSON file. Raises ValueError if it is not JSON."""
    return json.loads(storage.read_bytes(path))


def write_json(path: str, content: object) -> None:
    """Write the file whole. Raises ValueError for NaN, which JSON lacks."""
    storage.write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def read_record(folder: str) -> Record | None:
    """The folder's run.json, or None if no job of ours wrote one."""
    try:
        record = read_json(storage.join(folder, RUN_FILE))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("product") != "pass-ray":
        return None
    require(
        record["format_version"] <= FORMAT_VERSION,
        f"A newer pass-ray wrote {folder}. Upgrade pass-ray to open it.",
    )
    return record
