"""Made-up support tickets, and a LoRA fine-tune that routes them."""

import json
import random
from pathlib import Path

from benchmarks.harness import SMALL

_SYSTEM = "Route the ticket."
_TROUBLES = {
    "billing": ["I was charged twice for {}", "the invoice for {} has the wrong tax", "my card was declined for {}"],
    "refunds": ["I want my money back for {}", "the refund for {} never came", "please credit what I paid for {}"],
    "shipping": ["{} has not arrived", "the courier left {} at another door", "tracking for {} has not moved"],
    "returns": ["I need a label to send back {}", "I would like to swap {}", "where do I drop off {}"],
    "repairs": ["{} will not switch on", "{} makes a grinding noise", "a part has snapped off {}"],
    "accounts": ["I can't log in to see {}", "reset my password so I can order {}", "my profile no longer lists {}"],
    "sales": ["is there a bulk price for {}", "we need a quote for {}", "when is {} back in stock"],
    "safety": ["{} gave off smoke", "I got a shock from {}", "my hand was cut by {}"],
}
_THINGS = ["kettle", "drill", "lamp", "blender", "heater", "printer", "mower", "toaster", "fan", "scooter", "iron"]
_OPENINGS = [
    "",
    "Hello, ",
    "Hi there, ",
    "Second message: ",
    "Order {}: ",
    "Good morning, ",
    "Sorry to bother you, but ",
]
_ENDINGS = {
    "high": ["I need this sorted today.", "This can't wait.", "Please answer within the hour.", "It is urgent."],
    "low": ["No rush.", "Next week is fine.", "Thanks.", "Whenever you have time.", "It is not urgent."],
}
_BATCH = 8

Conversation = list[dict[str, str]]


def generate(count: int) -> list[Conversation]:
    """No two are the same."""
    luck, found = random.Random(0), dict[str, str]()
    while len(found) < count:
        queue, priority = luck.choice(list(_TROUBLES)), luck.choice(list(_ENDINGS))
        trouble = luck.choice(_TROUBLES[queue]).format(f"the {luck.choice(_THINGS)}")
        opening = luck.choice(_OPENINGS).format(luck.randint(100, 999))
        found[f"{opening}{trouble}. {luck.choice(_ENDINGS[priority])}"] = json.dumps(
            {"queue": queue, "priority": priority}
        )
    roles = ("system", "user", "assistant")
    return [
        [{"role": role, "content": text} for role, text in zip(roles, (_SYSTEM, *pair), strict=True)]
        for pair in found.items()
    ]


def train(tickets: list[Conversation], folder: Path) -> None:
    """One pass of rank-8 LoRA with the loss on the replies, merged and saved in bf16."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMALL, padding_side="left")
    base = AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, len(tickets) // _BATCH)
    for start in range(0, len(tickets), _BATCH):
        chats = tickets[start : start + _BATCH]
        texts = [text.rstrip() for text in tokenizer.apply_chat_template(chats, tokenize=False)]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        lengths = torch.tensor([len(tokenizer.encode(chat[-1]["content"])) + 1 for chat in chats])
        longest = int(lengths.max())
        logits = model(**batch, logits_to_keep=longest + 1).logits[:, :-1]
        is_reply = torch.arange(longest) >= longest - lengths[:, None]
        loss = torch.nn.functional.cross_entropy(logits[is_reply], batch.input_ids[:, -longest:][is_reply])
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.merge_and_unload().to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
