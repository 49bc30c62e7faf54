"""The transforms, by themselves."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensord
from tensord.transforms import compose, normalize, random_crop, random_flip

IMAGE = np.arange(1, 41).reshape(2, 4, 5)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("image", [IMAGE, IMAGE[0]])
def test_each_sample_gets_its_own_window(td, dtype, image):
    images = np.repeat(image[None], 400, 0).astype(dtype)
    cropped, labels = td.program(random_crop([3, 4], padding=1, fill=99))(images, np.arange(400))
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1)] * 2, constant_values=99).astype(dtype)
    windows = sliding_window_view(padded, (*image.shape[:-2], 3, 4)).reshape(16, -1)
    assert (cropped.dtype, cropped.shape) == (dtype, [400, *image.shape[:-2], 3, 4])
    assert {x.tobytes() for x in cropped.numpy()} == {x.tobytes() for x in windows}
    assert labels.tolist() == list(range(400))


@pytest.mark.parametrize("dim", [-1, -2])
def test_each_sample_is_flipped_or_not(td, dim):
    images = np.repeat(IMAGE[None], 400, 0).astype("uint8")
    (batch,) = td.program(random_flip(0.25, dim=dim, column="image"))({"label": 3, "image": images})
    flipped = (batch["image"].numpy() == np.flip(images, dim)).all((1, 2, 3))
    kept = (batch["image"].numpy() == images).all((1, 2, 3))
    assert (flipped ^ kept).all()
    assert 60 < flipped.sum() < 140
    assert (batch["image"].dtype, batch["label"].item()) == ("uint8", 3)


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 255), ("float64", 1)])
def test_channels_are_normalized(td, dtype, scale):
    both = compose(normalize([0.1, 0.2], [2, 4], column=1), lambda label, images: images, normalize(1, 0.5))
    (result,) = both(None, td.tensor(IMAGE[None], dtype))
    expected = ((IMAGE[None] / scale - [[[0.1]], [[0.2]]]) / [[[2]], [[4]]] - 1) / 0.5
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: random_crop(7, padding=1), "does not fit"),
        (lambda: random_crop(0), "size 0"),
        (lambda: random_crop(2, column=1), "3 or more dimensions"),
        (lambda: random_flip(2), "probability"),
        (lambda: random_flip(dim=0), "samples"),
        (lambda: random_flip(column="image"), "no column 'image'"),
        (lambda: random_flip(column=2), "no column 2"),
        (lambda: normalize([0, 0, 0], 1), "3 channels"),
        (lambda: normalize(0, [1, 0]), "deviation is 0"),
    ],
)
def test_a_transform_that_makes_no_sense_is_refused(td, make, words):
    with pytest.raises(tensord.Error, match=words):
        make()(td.tensor(IMAGE[None]), td.tensor([1]))
        td.sync()
