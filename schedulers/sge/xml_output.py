"""Opens Grid Engine's XML. Output that is cut short is an error; a bad record costs only itself."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import quoteattr

from schedulers.model import SchedulerError

# Bytes that XML forbids. One of them in one job's name must not blind us to the whole cluster.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Each kind of record, innermost first, and where its name is.
_RECORDS = {
    "job_list": r"<JB_job_number>(\d+)<",
    "Queue-List": r"<name>([\w.@-]+)<",
    "host": r"<host name=.([\w.-]+)",
}


def require_whole(text: str, program: str, tag: str) -> None:
    if not re.search(rf"(</{tag}>|<{tag}\b[^<>]*/>)\s*\Z", text[-500:]):
        raise SchedulerError(f"{program}'s output is cut short or damaged")


def document(text: str, program: str, tag: str) -> Element:
    """A record that is not valid XML is left empty, with its name in the attribute `damaged`."""
    require_whole(text, program, tag)
    text = _NOT_XML.sub("?", text)
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError:
        for record in _RECORDS:
            text = re.sub(rf"(?s)<({record})[ >].*?</\1>", _emptied_if_damaged, text)
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise SchedulerError(f"{program}'s output is cut short or damaged ({error})") from None


def _emptied_if_damaged(record: re.Match[str]) -> str:
    try:
        ElementTree.fromstring(record[0])
    except ElementTree.ParseError:
        name = re.search(_RECORDS[record[1]], record[0])
        if name is None and record[1] != "job_list":
            return record[0]  # it could be any host's, so the whole listing must fail
        return f"<{record[1]} damaged={quoteattr(name[1] if name else '?')}/>"
    return record[0]
