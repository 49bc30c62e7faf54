"""A PyTorch CNN on Fashion-MNIST, with augmentation and early stopping, that trains without its client.

Press Ctrl-C once it is training: the daemon goes on. Run it again with --attach to get the result.
"""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fashion
import tensord
import tensord.torch
from tensord.transforms import compose, normalize, random_crop, random_flip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=50, help="the most that it trains for")
parser.add_argument("--patience", type=int, default=3, help="epochs without progress before it stops")
parser.add_argument("--samples", type=int, default=60_000, help="images, of which a tenth validate")
parser.add_argument("--width", type=int, default=32, help="channels in the first layer")
parser.add_argument("--output", default="cnn.safetensors", help="where the best weights go")
parser.add_argument("--attach", action="store_true", help="follow the job that an earlier call started")
args = parser.parse_args()


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def loss_fn(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    logits = model(images)
    return F.cross_entropy(logits, labels), {"accuracy": (logits.argmax(1) == labels).float().mean()}


torch.manual_seed(0)
model = nn.Sequential(
    block(1, args.width),
    block(args.width, 2 * args.width),
    nn.Flatten(),
    nn.Dropout(0.25),
    nn.Linear(2 * args.width * 7 * 7, 10),
)
td = tensord.connect()

if args.attach:
    job = td.jobs["cnn"]
else:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    job = tensord.torch.create_job(td, model, loss_fn, optimizer, name="cnn", if_exists="replace")

    images, labels = fashion.load("train", args.samples)
    split = len(images) // 10
    scale = normalize(fashion.MEAN, fashion.STD)
    job.run(
        td.dataset(images[split:], labels[split:]),  # The images stay uint8 until a step uses them.
        epochs=args.epochs,
        batch_size=100,
        transform=compose(random_crop(28, padding=1), random_flip(), scale),
        validation=td.dataset(images[:split], labels[:split]),
        validation_transform=scale,
        early_stop={"patience": args.patience, "monitor": "accuracy", "maximize": True},
    )

for status in job.watch(interval=1):
    print(status)

job.download(args.output, checkpoint="best")  # For model.load_state_dict(safetensors.torch.load_file(...)).
job.load(checkpoint="best")
accuracy = job.evaluate(fashion.load("test"), transform="validation")["accuracy"]
print(f"test accuracy {accuracy:.1%}; the weights are in {args.output}")
