"""TF32 is used only where a client allows it, and only by a GPU."""

import numpy as np
import pytest

import tensord

NEAR_ONE = 1 + 2**-13  # TF32 rounds it to 1.
SIDE = 256


def rounded(td: tensord.Client) -> dict[str, bool]:
    """Which of the products round their operands, both as ops and in a program."""

    def products(x: tensord.Tensor, ones: tensord.Tensor) -> dict[str, tensord.Tensor]:
        image, weight = td.ops.reshape(x, [4, SIDE, 8, 8]), td.ops.reshape(ones, [SIDE, SIDE, 1, 1])
        return {"matmul": x @ ones, "convolution": td.ops.conv2d(image, weight)}

    operands = [td.tensor(np.full((SIDE, SIDE), value, np.float32)) for value in (NEAR_ONE, 1)]
    eager, recorded = products(*operands), td.program(products)(*operands)
    found = {}
    for name, product in eager.items():
        (element,) = np.unique([product.numpy(), recorded[name].numpy()])
        assert element in (SIDE, SIDE * NEAR_ONE)
        found[name] = element == SIDE
    return found


@pytest.mark.parametrize("tf32", [["matmul"], [], ["convolution"], ["matmul", "convolution"]], ids=str)
def test_only_the_named_products_are_rounded(td: tensord.Client, tf32: list[str]) -> None:
    with tensord.connect(td.address, device=td.device, tf32=tf32) as client:
        on_gpu = td.device.startswith("cuda")
        assert rounded(client) == {name: on_gpu and name in tf32 for name in ("matmul", "convolution")}


def test_an_unknown_name_is_refused(td: tensord.Client) -> None:
    with pytest.raises(tensord.Error, match='tf32: item 1 is neither "matmul" nor "convolution"'):
        tensord.connect(td.address, tf32=["matmul", "attention"])
