"""Greedy text generation with a GPT-2 from Hugging Face, whose KV cache stays on the device.

A cache of a fixed size gives every decoding step the same shapes. So the daemon compiles one plan for the
prompt, and one more for all the tokens after it.
"""

import argparse

from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

import tensord
import tensord.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="The old lighthouse keeper said that")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
parser.add_argument("--tokens", type=int, default=40, help="the most that it adds")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
model = AutoModelForCausalLM.from_pretrained(args.model).eval()
prompt = tokenizer(args.prompt, return_tensors="pt").input_ids

config = model.config
heads = config.num_attention_heads
cache = StaticCache(config, max_cache_len=prompt.shape[1] + args.tokens)
cache.early_initialization(1, heads, config.hidden_size // heads, model.dtype, "cpu")


def next_token(model: nn.Module, ids: Tensor) -> Tensor:
    return model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)


td = tensord.connect()
advance = tensord.torch.program(td, model, next_token)

ids, tokens = prompt, []
for _ in range(args.tokens):
    ids = advance(ids)
    tokens.append(ids.item())
    if tokens[-1] == tokenizer.eos_token_id:
        break

print(args.prompt + tokenizer.decode(tokens, skip_special_tokens=True))
