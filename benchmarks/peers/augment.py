"""Time one library's version of the paper's augmentation on the images in a .npy file."""

import json
import os
import sys
import time

import cv2
import numpy as np


def imgaug_recipe():
    np.bool = np.bool_  # imgaug uses this name, which late NumPy 1 lacks.
    from imgaug import augmenters as iaa

    blurs = [iaa.GaussianBlur((0, 3.0)), iaa.AverageBlur((2, 7)), iaa.MedianBlur((3, 11))]
    steps = [
        iaa.OneOf(blurs),
        iaa.AdditiveGaussianNoise(scale=(0, 12.75), per_channel=0.5),
        iaa.Dropout((0.01, 0.1), per_channel=0.5),
        iaa.AddToHueAndSaturation((-20, 20)),
        iaa.LinearContrast((0.5, 2.0), per_channel=0.5),
    ]
    some = iaa.SomeOf((0, 5), steps, random_order=True)
    return iaa.Sequential([iaa.Fliplr(0.5), iaa.Flipud(0.5), some]).augment_image


def albumentations_recipe():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    blurs = [a.GaussianBlur(0, (0.01, 3), p=1), a.Blur((3, 7), p=1), a.MedianBlur((3, 11), p=1)]
    steps = [
        a.OneOf(blurs, p=0.5),
        a.GaussNoise((0, 0.05), p=0.5),
        a.PixelDropout(0.055, p=0.5),
        a.HueSaturationValue(14, 20, 0, p=0.5),
        a.RandomBrightnessContrast(0, (-0.5, 1), p=0.5),
    ]
    recipe = a.Compose([a.HorizontalFlip(), a.VerticalFlip(), *steps])
    return lambda image: recipe(image=image)["image"]


def our_recipe():
    import pass_ray

    rng = np.random.default_rng(0)
    return lambda image: pass_ray.augment(image, rng)


def imgaug_steps(image):
    """Each step that draws nothing, at the strengths that benchmarks/augment.py gives ours."""
    from imgaug import augmenters as iaa

    steps = [iaa.GaussianBlur(2.3), iaa.AverageBlur(4), iaa.MedianBlur(9)]
    steps += [iaa.AddToHueAndSaturation(-13), iaa.LinearContrast(1.7)]
    return [step.augment_image(image) for step in steps]


if __name__ == "__main__":
    cv2.setNumThreads(1)
    name, images = sys.argv[1], np.load(sys.argv[2])
    recipe = {
        "imgaug": imgaug_recipe,
        "albumentations": albumentations_recipe,
        "pass-ray": our_recipe,
    }[name]()
    seconds, changes = [], []
    for image in list(images) * 70:
        started = time.perf_counter()
        result = recipe(image)
        seconds.append(time.perf_counter() - started)
        flips = (cv2.flip(image, code) for code in (-1, 0, 1))
        changes.append(
            min(cv2.norm(result, each, cv2.NORM_L1) for each in (image, *flips)) / image.size
        )
    if name == "imgaug":
        np.save(f"{sys.argv[2]}.steps.npy", imgaug_steps(images[0]))
    print(json.dumps([np.mean(seconds[100:]), np.mean(changes)]))  # The first hundred warm up.
