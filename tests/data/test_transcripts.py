import csv
import io
import random

import pytest

from pipelines.data import gather, transcripts
from pipelines.data.columns import Columns
from pipelines.errors import Refused
from tests.data.saving import APPLE_DOUBLE, save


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


def paired(folder, contents, *columns):
    for name, content in contents.items():
        save(folder / name, content)
    return {clip.relative_to(folder).as_posix(): text for clip, text in transcripts.read(folder, Columns(columns))}


SPEAKERS = {"s1/001.wav": "", "s2/001.wav": ""}
BOTH = {"s1/001.wav": "one", "s2/001.wav": "two"}
LAYOUTS = {
    "duration": (
        {"a.wav": "", "m.csv": "audio_path,duration,text\na.wav,1.5,hello there"},
        {"a.wav": "hello there"},
    ),
    "same names": (SPEAKERS | {"m.csv": "file,text\ns1/001.wav,one\ns2/001.wav,two"}, BOTH),
    "paths of another machine": (SPEAKERS | {"m.txt": "C:\\set\\s2\\001.wav|two\nC:\\set\\s1\\001.wav|one"}, BOTH),
    "a list for each speaker": (SPEAKERS | {"s1/t.txt": "001 one", "s2/t.txt": "001 two"}, BOTH),
    "a renamed folder": (
        {"audio/a.wav": "", "audio/b.wav": "", "m.csv": "file,text\nwavs/a.wav,one\nwavs/b.wav,two"},
        {"audio/a.wav": "one", "audio/b.wav": "two"},
    ),
    "Kaldi": (
        SPEAKERS
        | {
            "data/text": "spk1-u1 one\nspk2-u1 two\n",
            "data/wav.scp": "spk1-u1 /corpus/s1/001.wav\nspk2-u1 sox /corpus/s2/001.wav -t wav - |\n",
            "data/utt2spk": "spk1-u1 spk1\nspk2-u1 spk2\n",
        },
        BOTH,
    ),
    "Kaldi's text alone": ({"u1.wav": "", "text": "u1 well, yes (laughs)"}, {"u1.wav": "well, yes (laughs)"}),
    "TIMIT": (
        {"DR1/F0/SA1.WAV": "", "DR1/F0/SA1.TXT": "0 46797 She had 2 suits.\n", "DR1/F0/SA1.PHN": "0 3050 h#"},
        {"DR1/F0/SA1.WAV": "She had 2 suits."},
    ),
    "Common Voice": (
        {
            **{f"clips/cv_{n}.mp3": "" for n in range(3)},
            "validated.tsv": "client_id\tpath\tsentence_id\tsentence\tup_votes\n"
            'c\tcv_0.mp3\ts\t"Never closed\t2\nc\tcv_1.mp3\ts\t"Yes," he said.\t2\nc\tcv_2.mp3\ts\tNever opened"\t2\n',
            "clip_durations.tsv": "clip\tduration[ms]\ncv_0.mp3\t4000\ncv_1.mp3\t5000\n",
            "reported.tsv": "sentence\tsentence_id\tlocale\treason\nOdd\ts\ten\tgrammar\n",
        },
        {"clips/cv_0.mp3": '"Never closed', "clips/cv_1.mp3": '"Yes," he said.', "clips/cv_2.mp3": 'Never opened"'},
    ),
    "the Hub's audio column": (
        {"a.wav": "", "m.jsonl": [{"file": "a.wav", "audio": {"path": "a.wav"}, "text": "one"}]},
        {"a.wav": "one"},
    ),
    "macOS": (
        {"a.wav": "", "a.txt": "one"} | dict.fromkeys(["._a.wav", "._a.txt", "__MACOSX/b.wav"], APPLE_DOUBLE),
        {"a.wav": "one"},
    ),
    "spaces in names": ({"my clip.wav": "", "m.csv": "my clip.wav,well, yes"}, {"my clip.wav": "well, yes"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_clip_gets_its_own_words(layout, tmp_path):
    contents, expected = LAYOUTS[layout]
    assert paired(tmp_path, contents) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (SPEAKERS | {"m.csv": "file,text\ns2/001.wav,two"}, "s1/001.wav has no transcript"),
        (SPEAKERS | {"s2/t.txt": "001 two"}, "s1/001.wav has no transcript"),
        (SPEAKERS | {"m.csv": "file,text\n001.wav,two"}, "could be of s1/001.wav or of s2/001.wav"),
        ({"a.wav": "", "m.csv": "file,text\na.wav,one\na.wav,two"}, "different transcripts in m.csv"),
        ({"a.wav": "", "m.csv": "a.wav,1.5,hello there"}, "no header that says which is the transcript"),
        ({"a.wav": "", "m.csv": "audio_path,duration\na.wav,1.5"}, "no column called transcript"),
        ({"a.wav": "", "m.tsv": "a.wav\tspk1\thello"}, "no header that says which is the transcript"),
        ({"a.wav": "", "m.csv": "wav,duration,words\na.wav,1.5,hi"}, "no column called transcript; its columns are"),
        ({"a.wav": "", "m.csv": "file,transcript,transcription\na.wav,x,y"}, "the transcript could be"),
        ({"a.wav": "", "text": "u one", "wav.scp": "a a.wav", "segments": "u a 0 1"}, "Kaldi segments file"),
    ],
)
def test_a_doubtful_transcript_is_never_guessed(contents, message, tmp_path):
    with pytest.raises(Refused, match=message):
        paired(tmp_path, contents)


def test_the_user_names_the_columns_and_hears_what_was_left(tmp_path):
    contents = {"a.wav": "", "m.csv": "take,length,words\na.wav,1.5,hi\nb.wav,2,gone", "notes.pdf": ""}
    assert paired(tmp_path, contents, "clip=take", "transcript=words") == {"a.wav": "hi"}
    found = gather.audio(str(tmp_path), Columns(["clip=take", "transcript=words"]))
    assert all(part in found.note for part in ("Columns not used: length.", "1 row of m.csv", "not used: notes.pdf."))
    assert found.preview.endswith("The first, a.wav, says:\n  hi")


@pytest.mark.parametrize("seed", range(30))
def test_clips_that_share_names_keep_their_transcripts_however_they_are_listed(seed, tmp_path):
    luck = random.Random(seed)
    names = luck.sample([f"{folder}{n:03}.wav" for folder in ("", "s1/", "s2/", "s1/x/", "s2/x/") for n in range(3)], 8)
    expected = {name: f'{luck.choice(["Well, yes", "é; ok", "1.5", "a | b"])} "{n}"' for n, name in enumerate(names)}
    spell = luck.choice([str, str.upper, "./{}".format, lambda name: name.replace("/", "\\"), lambda name: name[:-4]])
    header = [luck.choice(["file_name", "Audio Path", "path"]), luck.choice(["text", "Sentence"]), "duration"]
    rows, order, text = (
        [[spell(name), expected[name], "1.5"] for name in names],
        luck.sample(range(3), 3),
        io.StringIO(),
    )
    csv.writer(text, delimiter=luck.choice(",;\t|")).writerows([row[n] for n in order] for row in [header, *rows])
    assert paired(tmp_path, dict.fromkeys(names, "") | {"metadata.csv": text.getvalue()}) == expected
