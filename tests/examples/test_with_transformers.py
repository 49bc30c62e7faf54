"""The examples that use distilgpt2."""

import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def pretrained():
    try:
        AutoTokenizer.from_pretrained(MODEL)
        return AutoModelForCausalLM.from_pretrained(MODEL).eval()
    except OSError as error:
        pytest.skip(f"{MODEL} is not cached and cannot be downloaded: {error}")


def test_generation_matches_transformers_with_one_plan_for_decoding(run_example, td, pretrained):
    example = run_example("generate.py", "--tokens=16")
    expected = pretrained.generate(example.prompt, max_new_tokens=16, do_sample=False)
    assert len(example.tokens) == 16
    assert example.tokens == expected[0, -16:].tolist()
    # One for the prompt, and one for the fifteen calls after it.
    assert sum(device["plan_cache"]["misses"] for device in td.stats()["devices"]) == 2


def test_fine_tuning_on_many_lengths_lowers_the_loss(run_example, pretrained, capsys):
    example = run_example("finetune.py", "--epochs=2")
    assert len({batch["input_ids"].shape[1] for batch in example.batches}) >= 4
    first, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first

    tuned = AutoModelForCausalLM.from_pretrained("finetuned").eval()
    with torch.no_grad():
        for batch in example.batches:
            assert example.loss_fn(tuned, batch) < example.loss_fn(pretrained, batch) - 0.5
