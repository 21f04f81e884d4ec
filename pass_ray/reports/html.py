"""Self-contained HTML pages: templates that escape all text, and pictures as data."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pass_ray.io import storage
from pass_ray.io.images import encode
from pass_ray.reports.drawing import COLOURS

REPORT_FILE = "report.html"
LINE_COLOURS = ["#{:02x}{:02x}{:02x}".format(*COLOURS[index]) for index in (4, 5, 2, 6, 0, 1, 7, 8)]


def percent(value: float | None) -> str:
    return "n/a" if value is None or np.isnan(value) else f"{100 * value:.1f}"


def write_page(path: str, template: str, **values: Any) -> None:
    templates = Environment(
        loader=PackageLoader("pass_ray.reports"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["percent"] = percent
    storage.write_bytes(path, templates.get_template(template).render(**values).encode())


def image_uri(image: np.ndarray) -> str:
    return f"data:image/png;base64,{base64.b64encode(encode(image, 'png')).decode()}"


@contextmanager
def panels(count: int, uris: list[str], **options: Any) -> Iterator[Any]:
    """Yields `count` axes in rows of three, and then appends their picture to `uris`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style: Any = {
        "text.parse_math": False,  # A label may hold dollar signs.
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": f"cycler(color={LINE_COLOURS})",
        "legend.frameon": False,
    }
    columns = min(count, 3)
    rows = -(-count // columns)
    with rc_context(style):
        figure = Figure((4.4 * columns + 1.2, 3.4 * rows), layout="constrained")
        axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
        for unused in axes[count:]:
            unused.remove()
        yield axes[:count]
        figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    uris.append(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")
