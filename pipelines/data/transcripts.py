"""Pairing a folder's clips with their transcripts."""

import re
from pathlib import Path, PureWindowsPath

from pipelines.data import files
from pipelines.errors import Refused

AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".webm", ".mp4"}
MAX_CLIPS = 50_000
_FILE_COLUMNS = {"filename", "file", "path", "audio", "audiofilepath", "clip", "id"}
_TEXT_COLUMNS = {"transcription", "transcript", "text", "sentence"}
_SPHINX = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\(([^()]+)\)")


def _stem(name: str) -> str:
    path = PureWindowsPath(name.strip())  # Understands both kinds of slash.
    return (path.stem if path.suffix.lower() in AUDIO_SUFFIXES else path.name).lower()


def _is_header(cells: list[object]) -> bool:
    names = set(map(files.column_name, cells))
    return bool(names & _FILE_COLUMNS and names & _TEXT_COLUMNS)


def _listing(path: Path) -> dict[str, str]:
    """A table with a header, or lines of `name text` (LibriSpeech) or `text (name)` (Sphinx)."""
    if rows := files.read_rows(path, _is_header):
        names = list(map(files.column_name, rows[0][1]))
        clip = min((i for i, name in enumerate(names) if name in _FILE_COLUMNS), key=lambda i: names[i] == "id")
        text = next(i for i, name in enumerate(names) if name in _TEXT_COLUMNS)
        for number, cells in rows[1:]:
            if any(files.cell_text(cell).strip() for cell in cells[len(names) :]):
                raise Refused(
                    f"{path.name}, row {number}: it has more cells than the header; put quotes round the text."
                )
        whole = [list(map(files.cell_text, cells)) for _, cells in rows[1:] if len(cells) > max(clip, text)]
        return {_stem(cells[clip]): cells[text].strip() for cells in whole}
    if path.suffix.lower() in {".xlsx", ".parquet", ".json", ".jsonl"}:
        return {}
    found = {}
    for line in filter(None, map(str.strip, files.read_text(path).split("\n"))):
        if sphinx := _SPHINX.fullmatch(line):
            found[_stem(sphinx[2])] = sphinx[1].strip()
        if len(parts := re.split(r"[\t|,;]|\s", line, maxsplit=1)) == 2:
            found.setdefault(_stem(parts[0]), parts[1].split("|")[-1].strip().strip('"'))
    return found


def read(folder: Path) -> list[tuple[Path, str]]:
    if not folder.is_dir():
        raise Refused(f"{folder.name} is not a folder; give --audio a folder of clips with their transcripts.")
    present = sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith((".", "~")))
    clips = [path for path in present if path.suffix.lower() in AUDIO_SUFFIXES]
    if not 0 < len(clips) <= MAX_CLIPS:
        raise Refused(f"{folder.name} holds {len(clips):,} audio files; give a folder with 1 to {MAX_CLIPS:,}.")
    beside = {path.with_suffix(""): path for path in present if path.suffix.lower() in {".txt", ".lab"}}
    own = {clip: beside[clip.with_suffix("")] for clip in clips if clip.with_suffix("") in beside}
    listings = {
        path: _listing(path)
        for path in set(present) - set(own.values())
        if path.suffix.lower() in files.TABLE_SUFFIXES or (not path.suffix and "trans" in path.name.lower())
    }
    listed: dict[str, dict[Path, str]] = {}
    for path in sorted(listings):
        for name, text in listings[path].items():
            listed.setdefault(name, {})[path] = text

    def transcript(clip: Path) -> str:
        if clip in own:
            return " ".join(files.read_text(own[clip]).split())
        texts = listed.get(clip.stem.lower(), {})
        nearest = [text for path, text in texts.items() if path.parent == clip.parent] or list(texts.values())
        if len(set(nearest)) != 1:
            problem = "has different transcripts in several files" if nearest else "has no transcript"
            raise Refused(f"{clip.name} {problem}; put the right one in {clip.stem}.txt beside it.")
        return nearest[0]

    pairs = [(clip, transcript(clip)) for clip in clips]
    if not any(text for _, text in pairs):
        raise Refused(f"Every transcript in {folder.name} is empty; fill them in.")
    return pairs
