import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from pass_ray import InputError, StitchedDataset
from tests.making import write_patches


def epoch_of(loader):
    return torch.cat([images for images, _ in loader])


def test_set_epoch_renews_the_stitches_and_then_holds_them(patches):
    dataset = StitchedDataset(patches, per_class=3, augment=False, transform=np.array)
    first = list(dataset)
    dataset.set_epoch(1)
    assert [label for _, label in first] == [0] * 6 + [1] * 6 + [0] * 3 + [1] * 3
    same = [np.array_equal(a[0], b[0]) for a, b in zip(first, dataset, strict=True)]
    assert same == [True] * 12 + [False] * 6
    assert np.array_equal(dataset[-1][0], dataset[-1][0])


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_without_set_epoch_each_pass_is_the_next_epoch(patches, workers):
    stepped = StitchedDataset(patches, method="rec", per_class=3)
    stepped[-1]  # A used data set can still be sent to another process.
    sent = pickle.loads(pickle.dumps(StitchedDataset(patches, method="rec", per_class=3)))
    loader = DataLoader(sent, batch_size=4, **workers)
    seen = [epoch_of(loader) for _ in range(3)]
    for epoch, images in enumerate(seen):
        stepped.set_epoch(epoch)
        assert torch.equal(images, epoch_of(DataLoader(pickle.loads(pickle.dumps(stepped)))))
    assert (seen[0] != seen[1])[12:].flatten(1).any(1).all()
    sent.set_epoch(0)
    assert torch.equal(epoch_of(loader), seen[0])


def test_ranks_do_not_repeat_each_other(patches, monkeypatch):
    dataset = StitchedDataset(patches, method="rec", per_class=1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = set()
    for rank, replica in enumerate([copy.deepcopy(dataset), copy.deepcopy(dataset)]):
        monkeypatch.setenv("RANK", str(rank))
        seen |= {replica[-1][0].numpy().tobytes() for _ in range(2)}
    assert len(seen) == 4


FLIP = v2.RandomHorizontalFlip(1)
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize(
    "make",
    [
        lambda: v2.Compose([FLIP, TO_FLOAT]),
        lambda: v2.Compose([FLIP, v2.ToImage(), TO_FLOAT]),
        lambda: v2.Compose([v2.ToImage(), FLIP, TO_FLOAT]),
        lambda: v2.Compose([FLIP, v2.ToTensor()]),
        lambda: v2.Compose([v2.ToTensor(), FLIP]),
        lambda: v2.Compose([lambda array: array[:, ::-1].copy(), v2.ToImage(), TO_FLOAT]),
        lambda: torch.nn.Sequential(FLIP, TO_FLOAT),
        lambda: v1.Compose([v1.ToPILImage(), v1.RandomHorizontalFlip(1), v1.ToTensor()]),
        lambda: v1.Compose([v1.RandomHorizontalFlip(1), v1.ToTensor()]),
        lambda: lambda array: torch.tensor(array[:, ::-1] / 255).permute(2, 0, 1).float(),
    ],
)
def test_a_transform_gets_the_form_that_it_works_on(patches, make):
    plain = StitchedDataset(patches, augment=False)[0][0]
    flipped = StitchedDataset(patches, augment=False, transform=make())[0][0]
    torch.testing.assert_close(flipped.as_subclass(torch.Tensor), plain.flip(2))


def test_another_split_is_served_as_it_is(tmp_path):
    write_patches(tmp_path / "train", {"a": 4, "b": 4})
    write_patches(tmp_path / "val", {"b": 3}, side=40)
    held_out = StitchedDataset(tmp_path, split="val")
    assert [label for _, label in held_out] == [1, 1, 1]
    assert held_out[0][0].shape == StitchedDataset(tmp_path)[0][0].shape
    assert torch.equal(epoch_of(DataLoader(held_out)), epoch_of(DataLoader(held_out)))
    with pytest.raises(InputError, match="The splits are: train, validation"):
        StitchedDataset(tmp_path, split="test")


@pytest.mark.parametrize("form", ["floats", "arrays"])
def test_any_data_set_is_stitched_within_its_classes(form):
    levels = torch.arange(8, dtype=torch.uint8)  # Image i is flat at level i, of class i // 4.
    pixels = levels.view(8, 1, 1, 1).expand(8, 3, 16, 16)
    if form == "floats":
        source = TensorDataset(pixels / 255, (levels // 4 * 2).long())
    else:
        source = [(pixels[i].permute(1, 2, 0).numpy(), "xy"[i // 4]) for i in range(8)]
    dataset = StitchedDataset(source, method="rec", per_class=1, augment=False, transform=np.unique)
    second = 2 if form == "floats" else 1
    stitches = [(found.tolist(), label) for found, label in list(dataset)[8:]]
    assert stitches == [([0, 1, 2, 3], 0), ([4, 5, 6, 7], second)]
    assert len(StitchedDataset(source, split="test")) == 8
    with pytest.raises(InputError, match="Lower --parts"):
        StitchedDataset(source, parts=5)


def test_an_image_folder_keeps_its_classes_and_must_not_be_normalised(patches):
    dataset = StitchedDataset(datasets.ImageFolder(patches), method="rec", per_class=2, size=32)
    assert (dataset.classes, len(dataset), dataset[-1][0].shape) == (["a", "b"], 16, (3, 32, 32))
    normalise = v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.1)])
    with pytest.raises(InputError, match="Move its normalisation"):
        StitchedDataset(datasets.ImageFolder(patches, normalise))


def test_a_dataframe_with_columns_of_its_own_gives_what_its_folders_do(patches):
    files = sorted(patches.glob("*/*"))
    table = pd.DataFrame(
        [(f"{file.parent.name}/{file.name}", str(file), file.parent.name) for file in files],
        columns=["id", "path", "grade"],
    )
    listed = StitchedDataset(table, per_class=2, column=("label=grade",))
    in_folders = StitchedDataset(patches, per_class=2)
    assert (len(listed), listed.classes) == (16, ["a", "b"])
    assert all(torch.equal(listed[index][0], in_folders[index][0]) for index in range(16))
