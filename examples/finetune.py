"""Fine-tunes a GPT-2 from Hugging Face on the lines of a text file, in batches of many lengths.

Each new shape of batch is traced and compiled once. Padding to a multiple of a few tokens keeps them few.
"""

import argparse
import random
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

import tensord
import tensord.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", type=Path, default=Path(__file__).with_name("lighthouse.txt"))
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--pad-to", type=int, default=8, help="a batch's length is a multiple of this")
parser.add_argument("--lr", type=float, default=1e-4)
parser.add_argument("--output", default="finetuned", help="the folder for the result")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(args.model).train()

# Lines of about the same length go together, so that little of a batch is padding.
lines = [line + tokenizer.eos_token for line in args.text.read_text().splitlines() if line.strip()]
lines.sort(key=len)
batches = [
    tokenizer(
        lines[start : start + args.batch_size],
        padding=True,
        pad_to_multiple_of=args.pad_to,
        truncation=True,
        return_tensors="pt",
    )
    for start in range(0, len(lines), args.batch_size)
]


def loss_fn(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    return model(**batch, labels=labels, use_cache=False).loss


steps = args.epochs * len(batches)
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
scheduler = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

td = tensord.connect()
job = tensord.torch.create_job(td, model, loss_fn, optimizer, scheduler=scheduler, clip_norm=1.0)

rng = random.Random(0)
for epoch in range(args.epochs):
    rng.shuffle(batches)
    losses = [job.step(batch) for batch in batches]  # No step waits for the one before.
    print(f"epoch {epoch}: loss {sum(map(float, losses)) / len(losses):.3f}")

model.load_state_dict(tensord.torch.state_dict(job))
job.delete()
model.save_pretrained(args.output)
tokenizer.save_pretrained(args.output)
print(f"the model is in {args.output}; try generate.py --model {args.output}")
