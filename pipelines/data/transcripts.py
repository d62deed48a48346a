"""Pairing a folder's clips with their transcripts."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from pipelines.data import files, transcript_lists
from pipelines.data.columns import Columns
from pipelines.data.reading import Reading, counted, some
from pipelines.data.transcript_lists import AUDIO_SUFFIXES, Entry, Key, key
from pipelines.errors import Refused

MAX_CLIPS = 50_000
_TIMIT = re.compile(r"0 \d{4,} (?=\S)")  # The first and the last sample.


class _Listed(NamedTuple):
    source: str  # The list's path within the folder.
    entry: Entry


class _Index:
    """Entries by the paths that they can mean. A list speaks for the nearest folder round it that has clips."""

    def __init__(self) -> None:
        self.whole: dict[tuple[Key, Key], list[_Listed]] = defaultdict(list)
        self.ends: dict[tuple[Key, Key], list[_Listed]] = defaultdict(list)

    def add(self, scope: Key, listed: _Listed) -> None:
        parts = key(listed.entry.name)
        self.whole[scope, parts].append(listed)
        for start in range(1, len(parts)):
            self.ends[scope, parts[start:]].append(listed)

    def find(self, clip: Key) -> list[_Listed]:
        """Those that give the clip's path; or else a longer one that ends in it; or else the end of it."""
        for depth in reversed(range(len(clip))):
            scope, path = clip[:depth], clip[depth:]
            tries = [self.whole.get((scope, path)), self.ends.get((scope, path))]
            tries += [self.whole.get((scope, path[start:])) for start in range(1, len(path))]
            if found := next(filter(None, tries), None):
                return found
        return []


def read(folder: Path, columns: Columns | None = None, reading: Reading | None = None) -> list[tuple[Path, str]]:
    if not folder.is_dir():
        raise Refused(f"{folder.name} is not a folder; give --audio a folder of clips with their transcripts.")
    reading = reading or Reading()
    present = {path: path.relative_to(folder).as_posix() for path in sorted(files.within(folder))}
    clips = {path: name for path, name in present.items() if path.suffix.lower() in AUDIO_SUFFIXES}
    if not 0 < len(clips) <= MAX_CLIPS:
        raise Refused(f"{folder.name} holds {len(clips):,} audio files; give a folder with 1 to {MAX_CLIPS:,}.")

    beside = {key(name[:-4]): path for path, name in present.items() if path.suffix.lower() in {".lab", ".txt"}}
    own = {clip: beside[key(name)] for clip, name in clips.items() if key(name) in beside}
    texts = {clip: _own_text(path, reading) for clip, path in own.items()}
    reading.take("Transcripts", *(["a file beside each clip"] if own else []))
    used = {*clips, *own.values()}
    lists = {path: name for path, name in present.items() if path not in used and transcript_lists.is_list(path)}
    if rest := {clip: name for clip, name in clips.items() if clip not in own}:
        texts |= _from_lists(rest, lists, columns or Columns(), reading)
        used |= {*lists, *(path.with_name("wav.scp") for path in lists)}
    reading.remark("Files not used", *(name for path, name in present.items() if path not in used))
    if not any(texts.values()):
        raise Refused(f"Every transcript in {folder.name} is empty; fill them in.")
    reading.remark("Taken for silence, having an empty transcript", *(clips[clip] for clip in clips if not texts[clip]))
    return [(clip, texts[clip]) for clip in clips]


def _own_text(path: Path, reading: Reading) -> str:
    text = " ".join(files.Text(path, reading, limit=1_000_000).read().split())
    if found := _TIMIT.match(text):
        reading.take("Transcripts", "without TIMIT's sample numbers")
        return text[found.end() :]
    return text


def _from_lists(clips: dict[Path, str], lists: dict[Path, str], columns: Columns, reading: Reading) -> dict[Path, str]:
    keys = {clip: key(name) for clip, name in clips.items()}
    stems = {parts[-1] for parts in keys.values()}
    scopes = {parts[:depth] for parts in keys.values() for depth in range(len(parts))}
    has_one_folder = len({parts[:-1] for parts in keys.values()}) == 1
    headed, bare = _Index(), _Index()
    lengths: dict[str, int] = {}
    faults: dict[str, Refused] = {}  # They count only if a clip is left without a transcript.
    for path, name in lists.items():
        try:
            entries = transcript_lists.read(path, stems, columns, reading)
        except Refused as fault:
            faults[name] = fault
            continue
        lengths[name] = len({entry.name for entry in entries})
        scope = key(name)[:-1]
        while scope not in scopes:
            scope = scope[:-1]
        folders = {key(entry.name)[:-1] for entry in entries}
        is_renamed = has_one_folder and len(folders) == 1 and len(entries) > 1  # The one folder that it can mean.
        for entry in entries:
            if key(entry.name)[-1] in stems:
                named = entry._replace(name=entry.name.replace("\\", "/").rpartition("/")[2]) if is_renamed else entry
                (headed if entry.has_header else bare).add(scope, _Listed(name, named))

    texts = {}
    owners: dict[_Listed, Path] = {}
    for clip, name in clips.items():
        found = headed.find(keys[clip]) or bare.find(keys[clip])
        found = [listed for listed in found if listed.entry.name.lower().endswith(clip.suffix.lower())] or found
        remedy = f"put the right one in {clip.stem}.txt beside it"
        if not found:
            cause = f" {next(iter(faults.values()))}" if faults else ""
            raise Refused(f"{name} has no transcript; {'list it, or ' if lists else ''}{remedy}.{cause}")
        if len({listed.entry.text for listed in found}) > 1:
            sources = some(dict.fromkeys(listed.source for listed in found))
            raise Refused(f"{name} has different transcripts in {sources}; keep one, or {remedy}.")
        for listed in found:
            other = owners.setdefault(listed, clip)
            if keys[other] != keys[clip]:
                raise Refused(
                    f"{listed.source} has one transcript that could be of {clips[other]} or of {name}; list each clip "
                    "with its folder."
                )
        texts[clip] = found[0].entry.text

    matched = Counter(listed.source for listed in owners)
    reading.take("Transcripts", *matched)
    reading.remark("Files not used", *(name for name in lists.values() if name not in matched))
    for name, count in matched.items():
        if lengths[name] > count:
            reading.remark(
                "Rows that gave no clip its transcript", f"{counted(lengths[name] - count, 'row')} of {name}"
            )
    return texts
