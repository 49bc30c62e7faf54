"""What someone who is used to PyTorch gets wrong first is refused, in words that name the cause."""

import re

import pytest
import torch
import torch.nn.functional as F
from eager import perceptron, random_batches, squared_error
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2

import tensord
import tensord.torch

IMAGES = torch.linspace(0, 1, 12).reshape(4, 1, 1, 3), torch.zeros(4, 1, 1, 2)


def refusal(words):
    return pytest.raises(tensord.Error, match=re.escape(words))


def make(td, loss_fn=squared_error, **options):
    model = perceptron()
    return tensord.torch.create_job(td, model, loss_fn, torch.optim.SGD(model.parameters()), **options)


def test_other_things_in_place_of_the_loss_function_the_optimizer_or_a_device(td):
    model = perceptron()
    for criterion, name in [(nn.MSELoss(), "MSELoss"), (F.mse_loss, "mse_loss")]:
        with refusal(f"got {name} as loss_fn, expected a function of the model and the batch"):
            make(td, criterion)
    with refusal("got SGD as loss_fn"):
        tensord.torch.create_job(td, model, torch.optim.SGD(model.parameters()), squared_error)
    with refusal("got the class Adam, expected an optimizer such as Adam(model.parameters())"):
        tensord.torch.create_job(td, model, squared_error, torch.optim.Adam)
    with refusal('got PyTorch\'s device cuda, expected a name such as "cuda:0"'):
        make(td, device=torch.device("cuda"))


def test_a_function_that_does_not_fit_the_batch(td):
    ((x, y),) = random_batches(1)
    with refusal("the loss function takes (output, y), but gets the model and a batch of 2 parts"):
        make(td, lambda output, y: (output - y).sum()).step(x, y)
    with refusal("takes (model, x, y), but gets the model and a batch of 1 part, a list"):
        make(td).step([x, y])
    with refusal("the transform takes (x), but gets a batch of 2 parts"):
        make(td).run((x, y), transform=lambda x: x * 2)
    with refusal("the loss function takes (x, y), but gets the weights and a batch of 2 parts"):
        td.create_job(lambda x, y: x - y, {"w": x}, {"kind": "sgd"}).step(x, y)


def test_a_loss_function_without_a_return(td):
    with refusal("the loss function returned no tensor"):
        make(td, lambda model, x, y: None).step(*random_batches(1)[0])


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (v2.Normalize([0.5], [0.1]), "torchvision's Normalize cannot be used"),
        (lambda x, y: (v2.RandomHorizontalFlip(1)({"x": x})["x"], y), "torchvision's RandomHorizontalFlip"),
        (lambda x, y: (transforms.RandomHorizontalFlip(0)(x), y), "torchvision's RandomHorizontalFlip"),
        (lambda x, y: (torch.flip(x, [-1]), y), "a transform gets the daemon's tensors"),
        (lambda x, y: (x.float(), y), "a transform gets the daemon's tensors"),
    ],
)
def test_a_transform_that_is_written_for_pytorchs_tensors(td, transform, words):
    with refusal(words):
        make(td).run(IMAGES, transform=transform)
    assert not nn.modules.module._global_forward_pre_hooks


def test_a_transform_may_call_torchvision_as_a_program(td):
    normalize = v2.Normalize([0.5], [0.1])
    program, job = tensord.torch.program(td, normalize), make(td)
    expected = job.evaluate((normalize(IMAGES[0]), IMAGES[1]))
    assert job.evaluate(IMAGES, transform=lambda x, y: (program(x), y)) == pytest.approx(expected, 1e-4)
