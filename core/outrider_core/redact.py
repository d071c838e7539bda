"""Takes credentials and inline files out of a span before it is stored.

Hyperscan looks for all the patterns at once, at a fraction of a nanosecond a byte. Only where it finds one is the
span taken apart and the text rewritten.
"""

import re
import threading
from collections.abc import Callable
from typing import Any

import hyperscan

from outrider_core.dialects.values import Memo, as_name
from outrider_core.wire import KeyValue, ShallowSpan, Span

REDACTED = b"[redacted]"
_SECRET_NAME = (
    rb"(?:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|private[_-]?key|pass(?:word|wd|phrase)|authorization|cookie|"
    rb"(?:access|refresh|auth|api|session|bearer|security)[_-]?token)"
)
_BASE64 = rb"[A-Za-z0-9+/_-]"
# Each level of JSON within JSON adds backslashes.
_QUOTE = rb"""\\{0,7}["']"""
_ASSIGNED = rb"(?P<name_quote>" + _QUOTE + rb")? {0,16}[:=] {0,16}"
_QUOTED_VALUE = (
    # The quote in `"Your password:", ...` closes a string.
    rb"(?P<quote>" + _QUOTE + rb")(?![,)}\]])"
    rb"""(?:(?:(?!(?P=quote))(?:\\++.|[^\\\n])){1,8192}+(?=(?P=quote))|[^"'\\]+)"""
)
_BARE_VALUE = (
    rb"(?!(?:null|None|true|false|str|string)\b|\[redacted)"
    rb"""(?:(?:Bearer|Basic|Token|Api-?Key|Bot) )?[^\s"'\\,&{}\[\]]+"""
)
_COOKIE = rb"""[\w.-]{1,256}=[^\s;"'\\]*"""
# As in "the secret: be kind".
_PROSE = rb"(?!(?<![\w-])(?:secret|cookie): [a-z]{1,12} [a-z])"


def _file_note(match: re.Match[bytes]) -> bytes:
    return b"[inline data removed: %d bytes]" % len(match[0])


def _file_note_if_random(match: re.Match[bytes]) -> bytes:
    sample = match[0][:256]
    encoded = all(re.search(letters, sample) for letters in (rb"[a-z]", rb"[A-Z]", rb"[0-9]"))
    return _file_note(match) if encoded else match[0]


def _without_value(match: re.Match[bytes]) -> bytes:
    if match["quote"]:
        return match["name"] + match["quote"] + REDACTED
    # In place of a number, quotes keep JSON valid.
    quote = match["name_quote"] or b""
    return match["name"] + quote + REDACTED + quote


# (what Hyperscan looks for, what is then replaced, the replacement). The first may match more than the second.
_Rule = tuple[bytes, bytes, bytes | Callable[[re.Match[bytes]], bytes]]


def _token(start: bytes, rest: bytes) -> _Rule:
    # The second branch is an escaped newline or tab inside JSON.
    return start, rb"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))" + start + rest, REDACTED


def _after(lead: bytes, secret: bytes, hint: bytes = b"") -> _Rule:
    return rb"(?i)" + lead + hint, rb"(?i)(" + lead + rb")" + secret, rb"\1" + REDACTED


_RULES: list[_Rule] = [
    (rb";base64,", rb"data:[\w.+/;=-]{0,100};base64,[A-Za-z0-9+/=_-]*", _file_note),
    # PNG, JPEG, GIF, WebP and WAV, PDF.
    (
        rb"iVBORw0KGg|/9j/[24]|_9j_[24]|R0lGOD[dl]|UklGR|JVBERi0",
        rb"(?:iVBORw0KGg|/9j/[24]|_9j_[24]|R0lGOD[dl]|UklGR|JVBERi0)" + _BASE64 + rb"{16,}=*",
        _file_note,
    ),
    (
        rb"PRIVATE KEY(?: BLOCK)?-----",
        rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w\s+/=\\:,.]|-(?!-))*+"
        rb"(?:-----END [A-Z ]{0,40}-----)?",
        REDACTED,
    ),
    _token(rb"eyJ[\w-]{8}", rb"[\w-]{0,4096}\.[\w-]{8,}\.[\w-]*"),
    _token(rb"(?:sk|xai|pplx|tvly|nvapi)-[\w-]{16}", rb"[\w-]*"),
    _token(rb"(?:gh[pousr]|github_pat|gsk|glsa|glc|lsv2|[sr]k_live|[sr]k_test)_\w{16}", rb"[\w=+/]*"),
    _token(rb"(?:(?:hf|npm|r8|whsec)_|pypi-)[A-Za-z0-9]{16}", rb"[\w=+/-]*"),
    _token(rb"(?:ya29|SG)\.[\w-]{20}", rb"[\w.-]*"),
    _token(rb"(?:xox[abprs]|xapp|glpat)-[\w-]{10}", rb"[\w-]*"),
    _token(rb"A[KS]IA[A-Z0-9]{16}", rb""),
    _token(rb"AIza[\w-]{30}", rb"[\w-]*"),
    (
        rb"(?i)bearer [\w.~+/-]{8}",
        rb"(?i)(bearer )(?=[\w.~+/-]{20}|[\w.~+/-]{0,19}\d)[\w.~+/=-]{8,}",
        rb"\1" + REDACTED,
    ),
    (
        rb"""://[^\s/:@"]*:[^\s/@"]+@""",
        rb"""(://[^\s/:@"]{0,256}:)(?!\d+[?#,'])[^\s/@"]{1,256}@""",
        rb"\1" + REDACTED + b"@",
    ),
    _after(rb"[?&](?:key|token|sig|X-(?:Amz|Goog)-Signature)=", rb"[\w%.~+/=-]+"),
    _after(rb"hooks\.slack\.com/services/", rb"[\w/]+"),
    _after(rb"(?:; ?Pwd|AccountKey|SharedAccessKey)=", rb"""[^\s;"'\\]+"""),
    _after(rb"cookie: ?", _COOKIE + rb"(?:; ?" + _COOKIE + rb")*+", rb"[\w.-]+="),
    # The word alone is too common, so its value must look like one.
    _after(rb"""token\\*["']? ?[:=] ?\\*["']?""", rb"(?=[\w.~+/-]{0,64}\d)[\w.~+/=-]{16,}", rb"[\w.~+/-]{16}"),
    (
        rb"(?i)" + _SECRET_NAME + rb"""\\*["']? *[:=]""",
        rb"(?i)(?P<name>%s%s%s)(?:%s|%s)" % (_PROSE, _SECRET_NAME, _ASSIGNED, _QUOTED_VALUE, _BARE_VALUE),
        _without_value,
    ),
    (_BASE64 + rb"{256}", rb"(?<!" + _BASE64 + rb")" + _BASE64 + rb"{256,}=*", _file_note_if_random),
]
_REPLACERS = [(re.compile(pattern), replacement) for _, pattern, replacement in _RULES]
_SECRET_KEY = re.compile(rb"(?i)(?:" + _SECRET_NAME + rb"|(?:^|\.)token)$")
# In encoded protobuf: an attribute's key ends where its value begins, and a value of bytes follows its length.
_IN_ENCODING = [rb"(?i)(?:" + _SECRET_NAME + rb"|[.\x05]token)\x12", rb"\x12[\x80-\xff]+[\x01-\x7f]\x3a[\x80-\xff]"]

_database = hyperscan.Database()
_database.compile(
    expressions=[hint for hint, _, _ in _RULES] + _IN_ENCODING,
    ids=list(range(len(_RULES) + len(_IN_ENCODING))),
    flags=hyperscan.HS_FLAG_SINGLEMATCH,
)
_scanning = threading.Lock()


def _hits(data: bytes) -> list[int]:
    found: list[int] = []
    with _scanning:
        _database.scan(data, lambda rule, *_: found.append(rule))
    return found


def suspect(encoded: bytes) -> bool:
    return bool(_hits(encoded))


def clean_text(text: bytes) -> bytes:
    for rule in sorted(_hits(text)):
        if rule < len(_REPLACERS):
            pattern, replacement = _REPLACERS[rule]
            text = pattern.sub(replacement, text)
    return text


def clean_name(text: bytes) -> str:
    # Cut to a name's length only afterwards, or the half of a credential would pass.
    return as_name(clean_text(text[:2_000]).decode(errors="replace"))


def clean_span(encoded: bytes) -> bytes:
    if not suspect(encoded):
        return encoded
    shallow = ShallowSpan.FromString(encoded)
    attributes = ShallowSpan(attributes=map(_CLEANED.__getitem__, shallow.attributes[:]))
    shallow.ClearField("attributes")
    span = Span.FromString(shallow.SerializeToString())
    span.name = clean_text(span.name)
    span.status.message = clean_text(span.status.message)
    for owner in (*span.events, *span.links):
        _clean_attributes(owner.attributes)
    cleaned: bytes = span.SerializeToString() + attributes.SerializeToString()
    return cleaned


def _clean_attribute(encoded: bytes) -> bytes:
    _clean_attributes([pair := KeyValue.FromString(encoded)])
    cleaned: bytes = pair.SerializeToString()
    return cleaned


# Some producers put a suspect key into every span, among dozens of attributes that never change.
_CLEANED = Memo(_clean_attribute, 4_000)


def _clean_attributes(attributes: Any) -> None:
    for pair in attributes:
        if _SECRET_KEY.search(pair.key[-40:]):
            pair.value.string_value = REDACTED
        else:
            _clean_value(pair.value)


def _clean_value(value: Any) -> None:
    match value.WhichOneof("value"):
        case "string_value":
            value.string_value = clean_text(value.string_value)
        case "bytes_value":
            value.string_value = b"[inline data removed: %d bytes]" % len(value.bytes_value)
        case "array_value":
            for item in value.array_value.values:
                _clean_value(item)
        case "kvlist_value":
            _clean_attributes(value.kvlist_value.values)
