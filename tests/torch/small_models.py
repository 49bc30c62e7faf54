"""Well-known architectures, unchanged but small, with random weights and no dropout."""

import transformers

VOCABULARY = 50
SIZES = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


def gpt2(**options):
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = transformers.GPT2Config(
        n_layer=2, n_embd=32, n_head=4, n_positions=32, **SIZES, **still, **options
    )
    return transformers.GPT2LMHeadModel(config)


def bert():
    still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(max_position_embeddings=32, **LAYERS, **SIZES, **still)
    return transformers.BertForMaskedLM(config)


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_key_value_heads=2, **LAYERS, **SIZES))
