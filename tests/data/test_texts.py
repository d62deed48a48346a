import json

import pytest

from pipelines.data import builtin, gather, transcripts
from pipelines.errors import Refused

TEXT = "\n".join(f"Línea {n}: the café’s “best” oil – €{n}." for n in range(100))  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, ending, tmp_path):
    (tmp_path / "text.txt").write_bytes((TEXT + "\n").replace("\n", ending).encode(encoding))
    assert gather.read_text(tmp_path / "text.txt") == TEXT


def test_text_in_a_table(tmp_path):
    (tmp_path / "text.jsonl").write_text("\n".join(json.dumps({"id": 1, "Text": line}) for line in TEXT.split("\n")))
    assert gather.read_text(tmp_path / "text.jsonl") == TEXT


def test_what_is_not_text_is_refused(tmp_path):
    (tmp_path / "text.txt").write_bytes(bytes(range(256)) * 20)
    with pytest.raises(Refused, match="not a text file"):
        gather.read_text(tmp_path / "text.txt")


def test_drift_text_that_was_calibrated_on_is_noticed():
    assert gather.overlap(builtin.drift_text(), builtin.drift_text(), 6)
    assert not gather.overlap(builtin.calibration_text(), builtin.drift_text(), 6)


@pytest.mark.parametrize(
    "listing",
    [
        {"a-1.txt": "Héllo, there\r\n", "b-2.txt": "None"},
        {"1-2.trans.txt": "a-1 Héllo, there\nb-2 None\n"},
        {"transcription": "<s> Héllo, there </s> (a-1)\n<s> None </s> (b-2)\n"},
        {"metadata.csv": "Clips\n\nFile_Name;Transcription\r\nclips\\a-1.wav;Héllo, there\r\nB-2.MP3;None\r\n"},
        {"metadata.csv": "a-1|Hello|Héllo, there\nb-2|None|None\n"},
        {"metadata.jsonl": '{"audio": "a-1.wav", "text": "Héllo, there"}\n{"audio": "b-2.mp3", "text": "None"}'},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_transcripts_in_the_usual_layouts(listing, encoding, tmp_path):
    for name, text in (listing | {"a-1.wav": "", "b-2.mp3": ""}).items():
        (tmp_path / name).write_bytes(text.encode(encoding))
    assert [(clip.name, text) for clip, text in transcripts.read(tmp_path)] == [
        ("a-1.wav", "Héllo, there"),
        ("b-2.mp3", "None"),
    ]


def test_a_clip_without_a_transcript_is_named(tmp_path):
    (tmp_path / "lonely.wav").touch()
    with pytest.raises(Refused, match=r"lonely\.wav has no transcript"):
        transcripts.read(tmp_path)
