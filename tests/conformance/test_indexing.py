"""Duplicate indices against a serial loop, and PNG files."""

import struct
import zlib

import numpy as np
import numpy.typing as npt
import pytest

import tensord

Pixels = npt.NDArray[np.uint8]
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def apply(td: tensord.Client, name: str, *args: object) -> tensord.Tensor:
    return td.call(name, args, results=1)[0]


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
@pytest.mark.parametrize("shape", [(5,), (50000,), (7, 40)])
@pytest.mark.parametrize("accumulate", [False, True])
def test_duplicates_act_as_in_a_serial_loop(
    td: tensord.Client, dtype: str, shape: tuple[int, ...], accumulate: bool
) -> None:
    random = np.random.default_rng(0)
    index = random.integers(shape[0], size=80000 if len(shape) == 1 else 3000)
    values = random.integers(100, size=(len(index), *shape[1:])).astype(dtype)
    expected = np.ones(shape, dtype)
    base, places, source = td.tensor(expected), td.tensor(index), td.tensor(values)
    if accumulate:
        np.add.at(expected, index, values)
    else:
        for place, value in zip(index, values, strict=True):
            expected[place] = value
    np.testing.assert_array_equal(
        apply(td, "index_put", base, [places], source, accumulate).numpy(), expected
    )
    spread = apply(td, "expand", places.reshape([-1, 1]), list(values.shape)) if shape[1:] else places
    scattered = apply(td, "scatter_add" if accumulate else "scatter", base, 0, spread, source)
    np.testing.assert_array_equal(scattered.numpy(), expected)


def test_a_program_is_sized_only_by_captured_data(td: tensord.Client) -> None:
    x, mask = td.tensor([1.0, 2.0, 3.0]), td.tensor([True, False, True])
    inner = td.program(lambda a: apply(td, "masked_select", a, mask))
    outer = td.program(lambda a: inner(a) * 2)
    assert outer(x).numpy().tolist() == [2, 6]
    td.call("assign", [mask, td.tensor([False, True, True])], results=0)
    assert outer(x).numpy().tolist() == [4, 6]
    td.call("assign", [mask, td.tensor([False, False, True])], results=0)
    with pytest.raises(tensord.Error, match="another size"):
        outer(x).numpy()
    with pytest.raises(tensord.Error, match="sized by data"):
        td.program(lambda a: apply(td, "masked_select", a, a > 1))(x).numpy()
    assert (x * 3).numpy().tolist() == [3, 6, 9]


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_file(height: int, width: int, colour: int, rows: bytes, depth: int = 8, more: bytes = b"") -> Pixels:
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    contents = (
        b"\x89PNG\r\n\x1a\n" + header + more + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )
    return np.frombuffer(contents, np.uint8)


def png_of(image: Pixels) -> Pixels:
    height, width, channels = image.shape
    return png_file(height, width, COLOUR_TYPES[channels], b"".join(b"\0" + row.tobytes() for row in image))


def noise(*shape: int) -> Pixels:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7, 2), (5, 7, 3), (1100, 1000, 4)])
def test_png_keeps_every_pixel(td: tensord.Client, shape: tuple[int, ...]) -> None:
    image = noise(*shape)
    np.testing.assert_array_equal(apply(td, "decode_png", td.tensor(png_of(image))).numpy(), image)
    encoded = apply(td, "encode_png", td.tensor(image), 1 if image.size > 1000 else -1)
    assert encoded.numpy().tobytes().startswith(png_of(image)[:33].tobytes())
    np.testing.assert_array_equal(apply(td, "decode_png", encoded).numpy(), image)


def test_png_channels_are_converted(td: tensord.Client) -> None:
    def decoded(file: Pixels, channels: int) -> object:
        return apply(td, "decode_png", td.tensor(file), channels).numpy().tolist()

    colours = png_of(np.array([[[255, 0, 0, 7], [10, 20, 30, 0]]], np.uint8))
    assert decoded(colours, 3) == [[[255, 0, 0], [10, 20, 30]]]
    assert decoded(colours, 2) == [[[76, 7], [18, 0]]]
    assert decoded(png_of(np.array([[[3], [9]]], np.uint8)), 4) == [[[3, 3, 3, 255], [9, 9, 9, 255]]]
    assert decoded(png_file(1, 1, 3, b"\0\1", more=chunk(b"PLTE", bytes(range(6)))), 0) == [[[3, 4, 5]]]
    assert decoded(png_file(1, 1, 0, b"\0\x40\x40", depth=16), 0) == [[[0x40]]]


@pytest.mark.parametrize(
    ("op", "operand", "code", "pattern"),
    [
        ("decode_png", noise(100), "invalid_argument", "no PNG file"),
        ("decode_png", png_of(noise(20, 20, 3))[:500], "invalid_argument", "damaged"),
        ("decode_png", png_file(9, 9, 0, b"\0"), "invalid_argument", "damaged"),
        ("decode_png", png_file(900000, 900000, 6, b"\0"), "limit_exceeded", "900000 by 900000"),
        ("decode_png", noise(0), "invalid_argument", "expected a file's bytes"),
        ("encode_png", noise(2, 2, 5), "invalid_argument", "1 to 4 channels"),
        ("encode_png", noise(1, 1000001, 1), "invalid_argument", "cannot be a PNG file"),
    ],
)
def test_bad_png_is_refused(td: tensord.Client, op: str, operand: Pixels, code: str, pattern: str) -> None:
    with pytest.raises(tensord.Error, match=f"{op}.*{pattern}") as caught:
        apply(td, op, td.tensor(operand)).numpy()
    assert caught.value.code == code
    assert (td.tensor(2.0) * 3).item() == 6
