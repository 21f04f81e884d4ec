import hashlib

from pass_ray.kernels.stain import normalise_whole_patch


def test_format_1s_normalisation_is_unchanged(tissue):
    digest = hashlib.sha256(normalise_whole_patch(tissue).tobytes()).hexdigest()
    assert digest[:16] == "edbba8ba0dd95ca6"
