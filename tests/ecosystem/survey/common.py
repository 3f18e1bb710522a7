"""What the survey's jobs share: small models, data, and the checks of a result."""

import json
import string
from pathlib import Path

import numpy as np
import torch
from torch import nn

TEXTS = ["a lighthouse guides ships", "buoys mark the channel"]


def close(got, expected, tolerance=1e-4):
    got, expected = (each.detach().numpy() if torch.is_tensor(each) else each for each in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def mlp(width=4):
    return nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 2))


def by_numpy(model, x):
    """What `mlp` must give."""
    w1, b1, w2, b2 = (each.detach().numpy() for each in model.parameters())
    return np.maximum(x.numpy() @ w1.T + b1, 0) @ w2.T + b2


def regression():
    x = torch.randn(32, 4)
    return x, x[:, :2] - x[:, 2:]


def loader():
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*regression()), 8)


def error(model):
    return nn.functional.mse_loss(model((data := regression())[0]), data[1]).item()


def learns(model, loss, steps=5, lr=1e-3):
    optimizer, losses = torch.optim.Adam(model.parameters(), lr), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    assert losses[-1] < losses[0], losses


def tone(hertz, samples=8000):
    return torch.sin(2 * torch.pi * hertz * torch.arange(samples) / 8000)


def gpt():
    """A GPT-2 of random weights, whose tokens are letters."""
    from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

    tokens = ["<|endoftext|>", "Ġ", "Ċ", *string.ascii_letters, *string.digits, *string.punctuation]
    Path("vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    Path("merges.txt").write_text("#version: 0.2\n")
    tokenizer = GPT2Tokenizer.from_pretrained(".", pad_token=tokens[0])
    ends = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = GPT2Config(vocab_size=len(tokens), n_embd=32, n_layer=1, n_head=2, initializer_range=0.3, **ends)
    return GPT2LMHeadModel(config).eval(), tokenizer


def bert():
    """The folder of a BERT of random weights, which knows the words of TEXTS."""
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(TEXTS).split()]
    BertTokenizer({token: i for i, token in enumerate(tokens)}, model_max_length=64).save_pretrained("bert")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained("bert")
    return "bert"
