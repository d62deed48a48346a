import csv
import io
import json
import random

import pytest

from pipelines.data import conversations, gather, texts
from pipelines.errors import Failed, Refused
from pipelines.runtime.tokenizer import load_tokenizer, windows
from tests.data.saving import save

SHARE_GPT = {"system": "system", "user": "human", "assistant": "gpt"}


def chat(*contents):
    return [{"role": role, "content": text} for role, text in zip(SHARE_GPT, contents, strict=False)]


CHATS = [chat("Route the ticket. " * 20, f"Ticket {n}\n\nIt is late.", f"queue {n}") for n in range(60)]
LAYOUTS = {
    "messages": lambda turns: {"messages": turns},
    "bare": lambda turns: turns,
    "parts": lambda turns: {"messages": [t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns]},
    "ShareGPT": lambda turns: {"conversations": [{"from": SHARE_GPT[t["role"]], "value": t["content"]} for t in turns]},
    "Alpaca": lambda turns: dict(
        zip(
            ["system", "instruction", "input", "output"],
            [turns[0]["content"], *turns[1]["content"].split("\n\n"), turns[2]["content"]],
            strict=True,
        )
    ),
    "completion": lambda turns: dict(
        zip(["system", "prompt", "completion"], (t["content"] for t in turns), strict=True)
    ),
    "turns as prompt": lambda turns: {"prompt": turns[:2], "completion": turns[2:]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(4))
def test_conversations_read_the_same_in_every_layout(layout, seed, tmp_path):
    luck = random.Random(seed)

    def words():
        return " ".join(luck.choices(["é🫒", 'say "when"', "a, b", '{"queue": 1}', "None", "one\ntwo"], k=20))

    chats = [chat(words(), f"{words()}\n\n{words()}", words()) for _ in range(9)]
    rows = list(map(LAYOUTS[layout], chats))
    paths = [save(tmp_path / name, rows) for name in ("a.jsonl", "a.json")]
    save(tmp_path / "shards" / "1.jsonl", rows[:5])
    paths.append(save(tmp_path / "shards" / "2.jsonl", rows[5:]).parent)
    if layout in {"messages", "Alpaca", "completion"}:
        text = io.StringIO()
        csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
        paths.append(save(tmp_path / "a.csv", text.getvalue()))
    for path in paths:
        assert conversations.loads(texts.read(path)) == chats


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        ([{"role": "narrator", "content": "x"}], "row 2: the role 'narrator' is unknown"),
        ([{"role": "user"}], "row 2: a turn lacks"),
        ([{"role": "user", "content": [{"type": "image"}]}], "row 2: a turn holds something other than text"),
        ("hello", "row 2: 'messages' is not a list of turns"),
        ([], "row 2: it has no prompt"),
    ],
)
def test_a_broken_conversation_names_its_row(turns, message, tmp_path):
    with pytest.raises(Refused, match=message):
        texts.read(save(tmp_path / "a.jsonl", [{"messages": CHATS[0]}, {"messages": turns}]))


def test_a_shared_system_prompt_is_no_overlap():
    first, second = conversations.dumps(CHATS[:30]), conversations.dumps(CHATS[30:])
    assert not gather.overlap(first, second, 6)
    assert gather.overlap(conversations.dumps(CHATS[::-1]), second, 6)


def test_the_model_gets_conversations_through_its_template(checkpoint):
    tokenizer = load_tokenizer(checkpoint("llama"))
    content = conversations.dumps([chat("Be brief.", "Hi", "Yes"), chat("Be kind.", "Hello")])
    tokenizer.chat_template = (
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{{ '[go]' if add_generation_prompt }}"
    )
    [window] = windows(tokenizer, content, 1, 4096)
    assert tokenizer.decode(window, skip_special_tokens=True) == (
        "[system]Be brief.[user]Hi[assistant]Yes[system]Be kind.[user]Hello[go]"
    )
    tokenizer.chat_template = "{{ raise_exception('System role not supported') }}"
    with pytest.raises(Failed, match=r"refuses conversation 1 \(System role not supported\)"):
        windows(tokenizer, conversations.dumps(CHATS), 1, 4096)


def test_a_run_calibrates_and_measures_on_conversations_and_its_record_quotes_none(bench, checkpoint, tmp_path):
    calibration, drift = (
        save(tmp_path / name, [{"messages": turns} for turns in part])
        for name, part in (("a.jsonl", CHATS[:30]), ("b.jsonl", CHATS[30:]))
    )
    record = bench.run(
        checkpoint("llama"),
        precision="int4",
        measure="drift",
        drift_windows=1,
        calibration=calibration,
        drift_text=drift,
    )
    assert record.variants[0].drift.source == "b.jsonl"
    assert record.variants[0].drift.kl > 0
    assert "Route the ticket" not in json.dumps(record.model_dump(mode="json"))
