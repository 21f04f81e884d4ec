import pandas as pd
import pytest

from pass_ray.io import slide
from pass_ray.models import appearance
from tests.making import crop


@pytest.mark.parametrize(("is_copied", "slides"), [(True, 16), (False, 30)])
def test_few_slides_are_fetched_whole_for_their_stains(monkeypatch, is_copied, slides):
    paths = [f"s3://bucket/{number % 30}.ndpi" for number in range(3000)]
    rows = pd.DataFrame({"id": map(str, range(3000)), "path": paths, "box_size": 32})
    read = []

    def read_rows(sample, size):
        read.extend(sample["path"])
        return sample, list(map(crop, sample["id"])), {}

    monkeypatch.setattr(slide, "needs_copy", lambda path: is_copied)
    monkeypatch.setattr(appearance, "read_rows", read_rows)
    assert appearance.Appearance.of(rows)
    assert (len(read), len(set(read))) == (400, slides)
