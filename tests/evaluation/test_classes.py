import pandas as pd
import pytest

from pass_ray.evaluation.classes import class_map, positive_class


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("cancer healthy", "cancer"),
        ("benign malignant", "malignant"),
        ("non-tumor tumor", "tumor"),
        ("Tumour no_tumour", "Tumour"),
        ("NonCancer cancer", "cancer"),
        ("nontumor tumor", "tumor"),
        ("IDC_negative IDC_positive", "IDC_positive"),
        ("abnormal normal", "abnormal"),
        ("dcis normal", "dcis"),
        ("0 1", "1"),
        ("no yes", "yes"),
        ("01_TUMOR 02_STROMA 03_COMPLEX", "01_TUMOR"),
        ("a b", None),
        ("luad lusc", None),
        ("0 1 2", None),
        ("invasive metastasis normal", None),
    ],
)
def test_the_class_to_detect_follows_from_meaning_and_never_from_order(classes, expected):
    for names in (classes.split(), classes.split()[::-1]):
        found = positive_class(names, None)
        assert (None if found is None else names[found]) == expected


def test_numbered_classes_are_ordered():
    assert class_map(pd.Series(["10", "2", "1", ""])) == (["1", "2", "10"], True)
    assert class_map(pd.Series(["hi", "lo"]), ["lo", "hi"]) == (["lo", "hi"], True)
