"""Adapters as PEFT saves them, and checkpoints with the quirks that trainers leave."""

import copy
import json
import warnings

import peft
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

TOKENS = list(range(3, 43))


def configure(folder, name="config.json", *, without=(), **changes):
    content = json.loads((folder / name).read_text()) | changes
    (folder / name).write_text(json.dumps({key: value for key, value in content.items() if key not in without}))


def retensor(folder, change, name="model.safetensors"):
    """`change` edits the tensors, or returns others."""
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / name).items()}
    save_file(change(tensors) or tensors, folder / name, metadata={"format": "pt"})


def load(folder):
    return hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model.eval()(torch.tensor([tokens])).logits[0].numpy()


def adapter(base, folder, *, new_tokens=(), saving=None, **settings):
    """Save a LoRA of `base` in which everything trainable has moved, and return the model that PEFT held."""
    torch.manual_seed(1)
    model = load(base)
    if new_tokens:
        tokenizer = hf.AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens(list(new_tokens), special_tokens=True)
        tokenizer.chat_template = new_tokens[0] + tokenizer.chat_template
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with warnings.catch_warnings(action="ignore"):
        settings = {"r": 4, "task_type": "CAUSAL_LM"} | copy.deepcopy(settings)  # PEFT edits its lists.
        tuned = peft.get_peft_model(model, peft.LoraConfig(**settings))
        with torch.no_grad():
            for parameter in tuned.parameters():
                if parameter.requires_grad:
                    parameter.add_(0.03 * torch.randn_like(parameter))
        tuned.save_pretrained(folder, **saving or {})
    return tuned


def train(base, folder, steps=6):
    """A LoRA that has really been trained, for a few steps on one sentence."""
    torch.manual_seed(0)
    tuned = peft.get_peft_model(load(base), peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
    text = "The capital of France is a grove of olive trees, and its mayor is a millstone."
    tokens = hf.AutoTokenizer.from_pretrained(base)(text, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW([weight for weight in tuned.parameters() if weight.requires_grad], lr=1e-3)
    for _ in range(steps):
        tuned(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    tuned.save_pretrained(folder)
