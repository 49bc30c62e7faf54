"""Modules as programs: their arguments, results and state."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import small_models
import torch
import transformers
from eager import assert_close
from torch import nn

import tensord
import tensord.torch


@pytest.fixture
def exports(monkeypatch):
    """The calls of torch.export.export."""
    calls, export = [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *args, **kw: calls.append(args) or export(*args, **kw))
    return calls


def test_the_client_alone_does_not_import_torch():
    check = "import sys, tensord; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], cwd=Path(tensord.__file__).parents[1], check=True)


def test_a_tokenizers_batch_gives_a_model_output(td):
    model = small_models.gpt2().eval()
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    batch = transformers.BatchEncoding({"input_ids": torch.randint(50, (2, 4)), "attention_mask": mask})
    ours = tensord.torch.program(td, model)(**batch, output_hidden_states=True)
    theirs = model(**batch, output_hidden_states=True)
    assert type(ours) is type(theirs)
    assert ours.logits is ours["logits"] is ours[0]
    assert ours.past_key_values is None
    assert_close(ours.logits, theirs.logits)
    assert_close(ours.hidden_states[1], theirs.hidden_states[1])


def test_numbers_are_inputs_and_each_type_is_traced_once(td, exports):
    model = nn.Linear(3, 2)
    predict = tensord.torch.program(
        td, model, lambda model, batch, row: {"y": [model(batch.x)[row] * batch.gain]}
    )
    for rows, row, gain in [(4, 0, 0.5), (4, -1, 2.0), (5, 2, 3.0), (4, 1, -1.0)]:
        x = torch.randn(rows, 3)
        assert_close(predict({"x": x, "gain": gain}, row)["y"][0], model(x)[row] * gain)
    assert len(exports) == 2


def test_one_tensor_passed_twice_is_two_inputs(td):
    subtract = tensord.torch.program(td, nn.Identity(), lambda _, a, b: a - 2 * b)
    one = td.tensor([1.0])
    assert subtract(one, one).tolist() == [-1]
    assert subtract(one, td.tensor([3.0])).tolist() == [-5]


def test_the_weights_and_mode_are_those_at_creation(td):
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Dropout()).to(memory_format=torch.channels_last).eval()
    x = torch.randn(2, 2, 4, 4).to(memory_format=torch.channels_last)
    predict, expected = tensord.torch.program(td, model), model(x)
    nn.init.zeros_(model.train()[0].weight)
    assert_close(predict(x), expected)
    assert model[1].training


def test_code_for_a_gpu_runs_on_a_client_without_one(td):
    def function(model, x):
        return model(x.cuda()).to("cuda:0") + torch.ones(2, device="cuda")

    assert tensord.torch.program(td, nn.ReLU(), function)(td.tensor([1.0, -1])).tolist() == [2, 1]


class Averages(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("last", torch.zeros(3), persistent=False)
        self.seen = torch.zeros(2, 3)

    def forward(self, x):
        previous = self.mean
        self.mean = 0.5 * self.mean + x.mean(0)
        self.last = x[-1]
        self.seen[1] += x[0]
        self.rows, self.stash = len(x), x
        return self.norm(x) + self.seen[1], previous


def test_state_stays_on_the_device_and_the_module_is_untouched(td):
    model, twin = Averages(), Averages()
    program = tensord.torch.program(td, model)
    for rows in (4, 4, 2):
        x = torch.randn(rows, 3)
        for ours, theirs in zip(program(x), twin(x), strict=True):
            assert_close(ours, theirs, 1e-4)
    for name, buffer in [*twin.named_buffers(), ("model.seen", twin.seen)]:
        assert_close(program.state[name], buffer, label=name)
    assert vars(model).keys() == vars(Averages()).keys()
    assert not any(x.any() for x in (model.mean, model.last, model.seen, model.norm.running_mean))


def test_generation_with_a_static_cache_has_one_decode_plan(td, exports):
    model = small_models.gpt2(initializer_range=0.5).eval()
    prompt = torch.tensor([[5, 9, 3]])
    expected = model.generate(prompt, max_new_tokens=8, do_sample=False, eos_token_id=None, pad_token_id=0)
    cache = transformers.StaticCache(model.config, max_cache_len=16)
    cache.early_initialization(1, 4, 8, torch.float32, "cpu")

    def next_token(model, ids):
        return model(ids, past_key_values=cache).logits[:, -1:].argmax(-1)

    advance = tensord.torch.program(td, model, next_token)
    tokens = [advance(prompt)]
    traced = len(exports)
    for _ in range(7):
        tokens.append(advance(tokens[-1]))
    assert [token.item() for token in tokens] == expected[0, 3:].tolist()
    assert len(exports) <= 2 * traced


def test_given_weights_are_used_in_place_and_checked(td):
    model = nn.Linear(2, 1)
    weights = {"weight": td.tensor([[1.0, 2.0]]), "bias": td.tensor([0.0])}
    predict = tensord.torch.program(td, model, weights=weights)
    assert predict(torch.ones(2)).tolist() == [3]
    td.ops.assign(weights["bias"], 1)
    assert predict(torch.ones(2)).tolist() == [4]
    with pytest.raises(tensord.Error, match="lack bias"):
        tensord.torch.program(td, model, weights={"weight": weights["weight"]})
    with pytest.raises(tensord.Error, match=r"weight has the shape \[1\], expected \[1, 2\]"):
        tensord.torch.program(td, model, weights=dict.fromkeys(weights, weights["bias"]))


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_given_weights_may_be_on_the_host(td, convert):
    model, trained, x = nn.Linear(2, 1), nn.Linear(2, 1), torch.randn(3, 2)
    weights = {name: convert(tensor) for name, tensor in trained.state_dict().items()}
    assert_close(tensord.torch.program(td, model, weights=weights)(x), trained(x))


def test_mixed_precision_spares_what_the_model_shields(td):
    def function(model, x):
        with torch.autocast("cpu", enabled=False):
            exact = model(x)
        whole = model(x).relu_().to(x.device)
        whole[0] = x[0]
        whole[1, torch.tensor([1])] = x[0, 0]
        return model(x).relu_().to(x.device), exact, x[:, :1] @ x[:1], whole

    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    half, exact, outer, whole = tensord.torch.program(td, model, function, precision="bf16")(x)
    assert half.dtype == "bfloat16"
    assert_close(exact, model(x))
    assert_close(outer, x[:, :1] @ x[:1])
    assert_close(whole, function(model, x)[3], 0.03)


def test_threads_trace_at_once(daemon):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(8, 3)
    expected = model(x)

    def predict(rows):
        with daemon.connect() as td:
            assert_close(tensord.torch.program(td, model)(x[:rows]), expected[:rows])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(predict, range(1, 9)))


FIRST_TRACE_ON_A_THREAD = """
import os, sys, threading, time, torch, tensord, tensord.torch

def predict(rows):
    with tensord.connect(sys.argv[1]) as td:
        print(tensord.torch.program(td, torch.nn.ReLU())(torch.ones(rows)).numpy().sum())

thread = threading.Thread(target=predict, args=[1])
thread.start()
while os.path.exists(f"/proc/self/task/{thread.native_id}"):  # join() returns before its C++ destructors run.
    time.sleep(0.01)
predict(2)
"""


def test_the_thread_that_traced_first_may_end(td):
    command = [sys.executable, "-c", FIRST_TRACE_ON_A_THREAD, td.address]
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    package = Path(tensord.__file__).parents[1]
    printed = subprocess.check_output(command, cwd=package, env=no_gpu, text=True, timeout=300)
    assert printed.split() == ["1.0", "2.0"]
