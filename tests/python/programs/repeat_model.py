"""repeat_model.py DEVICE DTYPE...: checks that a Llama repeats its bits in deterministic mode."""

import copy
import sys

import torch
import transformers

LENGTH = 70


@torch.no_grad()
def check_logits(model, tokens):
    whole = model(tokens).logits
    assert torch.equal(model(tokens[2:3]).logits, whole[2:3]), "alone"

    mask = torch.ones_like(tokens)
    mask[2, 40:] = 0
    padded = model(tokens, attention_mask=mask).logits
    assert torch.equal(model(tokens[2:3, :40]).logits, padded[2:3, :40]), "padded on the right"

    cache = model(tokens[2:3, :-2]).past_key_values
    for at in range(LENGTH - 2, LENGTH):
        step = model(tokens[2:3, at : at + 1], past_key_values=cache).logits
        assert torch.equal(step, whole[2:3, at : at + 1]), "decoded"


def trained(model, tokens, threads):
    torch.set_num_threads(threads)
    model = copy.deepcopy(model).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-3)
    losses = []
    for _ in range(3):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0], losses
    return list(model.parameters())


def main(device, *dtypes):
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=300,
        hidden_size=192,
        intermediate_size=256,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    tokens = torch.randint(config.vocab_size, (5, LENGTH)).to(device)
    for dtype in dtypes:
        model = transformers.LlamaForCausalLM(config).to(device, getattr(torch, dtype)).eval()
        check_logits(model, tokens)
        first = trained(model, tokens, 1)
        for threads in (2, 3, 7):
            assert all(map(torch.equal, trained(model, tokens, threads), first)), threads
    print(torch.__name__)


main(*sys.argv[1:])
