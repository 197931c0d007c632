"""Reads an INI file into dictionaries, tolerating indents, quotes and common text encodings."""

import codecs
import configparser
import re
from collections.abc import Container
from pathlib import Path

from nodecore.errors import SettingsError

MAX_FILE_BYTES = 1 << 20

# configparser would treat an indented key or section as a continuation of the previous value.
_INDENT = re.compile(r"^[^\S\n]+(?=[\w-]+\s*=|\[)", re.MULTILINE)
_QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)'|\u201c(.*)\u201d)\s*(?:[#;].*)?""")
_COMMENT = re.compile(r"(?:^|\s)[#;].*")


def read_ini(path: Path, shell_keys: Container[str]) -> dict[str, dict[str, str]]:
    """Section names and keys are lower-cased. Values of `shell_keys` keep their `#` and `;`."""
    parser = configparser.ConfigParser(interpolation=None, default_section="\0")
    try:
        parser.read_string(_INDENT.sub("", _read_text(path)), str(path))
    except configparser.Error as error:
        raise SettingsError(f"{path}: {_explain(error)}") from None
    sections: dict[str, dict[str, str]] = {}
    for heading in parser.sections():
        name = "".join(heading.lower().split())
        if name in sections:
            raise SettingsError(f"{path}: section [{name}] appears twice")
        sections[name] = {
            key: _unwrap(value, shell=key in shell_keys) for key, value in parser.items(heading)
        }
    return sections


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read the settings file {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise SettingsError(f"{path}: over 1 MiB, so it is not a settings file")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    if "\0" in text:
        raise SettingsError(f"{path}: not a text file; save it as UTF-8")
    return "\n".join(text.splitlines())


def _unwrap(value: str, *, shell: bool) -> str:
    if quoted := _QUOTED.fullmatch(value):
        return "".join(part for part in quoted.groups() if part)
    return value if shell else _COMMENT.sub("", value).strip()


def _explain(error: configparser.Error) -> str:
    match error:
        case configparser.DuplicateOptionError():
            return f"line {error.lineno}: [{error.section}] {error.option} is set twice"
        case configparser.DuplicateSectionError():
            return f"line {error.lineno}: section [{error.section}] appears twice"
        case configparser.MissingSectionHeaderError():
            return f"line {error.lineno}: expected a section such as [cluster] first"
        case configparser.ParsingError():
            number, line = error.errors[0]
            return f"line {number}: expected 'key = value', found {line}"
    return error.message
