"""A tiny model that has learnt to route tickets. It is unsure of many, which quantization then flips."""

import json
import random
import shutil

from tests.data.saving import save
from tests.in_process import Bench

SECRET = "Zebulon"  # In every prompt, and in nothing that leaves the store.
QUEUES = {"class": "north", "function": "south", "object": "east", "module": "west"}


def tickets(count, seed):
    luck = random.Random(seed)
    for number in range(count):
        word = luck.choice([*QUEUES, "other", "other"])
        reply = json.dumps({"to": QUEUES.get(word) or luck.choice([*QUEUES.values()])})
        prompt = f"<b>{SECRET}</b> {luck.randrange(10**6)}-{number} asks of the {word}"
        turns = {"system": "Route it.", "user": prompt, "assistant": reply}
        yield [{"role": role, "content": text} for role, text in turns.items()]


def train_and_judge(base, folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model_folder = shutil.copytree(base, folder / "router")
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32),
        AutoTokenizer.from_pretrained(base),
    )
    optimizer, chats = torch.optim.Adam(model.parameters(), 2e-3), list(tickets(640, 1))
    settling = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(chats) // 8)
    with torch.enable_grad():
        for start in range(0, len(chats), 8):
            texts = tokenizer.apply_chat_template(chats[start : start + 8], tokenize=False)
            batch = tokenizer(texts, padding=True, return_tensors="pt", add_special_tokens=False)
            optimizer.zero_grad()
            model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
            optimizer.step()
            settling.step()
    model.to(torch.bfloat16).save_pretrained(model_folder)
    examples = save(folder / "tickets.jsonl", [{"messages": chat} for chat in tickets(160, 2)])
    options = {"precision": "fp32,int4,int4-rtn", "measure": "drift", "drift_windows": 1, "max_loss": 5}
    Bench(folder / "home").run(model_folder, examples=examples, **options)
