"""Keeps passwords typed at getpass out of the text that describes values."""

import base64
import json
import re
import urllib.parse

MASK = "********"
ELLIPSIS = "…"

# Replaced whole, never changed, so that other threads can read it.
_patterns: dict[str, re.Pattern[str]] = {}


def hide(password: str) -> None:
    """Mask the password from now on, in any letter case and in its usual encodings."""
    global _patterns
    forms = set()
    for text in {password, password.strip()}:
        data = text.encode(errors="backslashreplace")
        forms |= {text, text.upper(), repr(text)[1:-1], json.dumps(text)[1:-1]}
        forms |= {data.decode("latin-1"), repr(data)[2:-1], urllib.parse.quote_plus(data)}
        forms |= {urllib.parse.quote(data), urllib.parse.quote(data, safe="")}
        if len(data) >= 4:  # Shorter ones would match much else.
            forms |= {data.hex(), base64.b64encode(data).decode().rstrip("=")}
    # The look-ahead finds occurrences that overlap.
    added = {form: re.compile(f"(?={re.escape(form)})", re.IGNORECASE) for form in forms if form}
    _patterns = _patterns | added


def window(limit: int) -> int:
    """How much of a text `clip` has to see to keep `limit` characters."""
    return limit + 1 + (max(map(len, _patterns)) if _patterns else 0)


def clip(text: str, limit: int) -> str:
    """The first `limit` characters. A password that starts among them is masked whole."""
    if not _patterns:
        return text if len(text) <= limit else text[:limit] + ELLIPSIS
    spans = sorted(
        (match.start(), match.start() + len(form))
        for form, pattern in _patterns.items()
        for match in pattern.finditer(text, 0, limit + len(form) - 1)
    )
    parts, position = [], 0
    for start, end in spans:
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    parts.append(text[position:limit])
    if len(text) > max(position, limit):
        parts.append(ELLIPSIS)
    return "".join(parts)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def label(text: str, limit: int = 100) -> str:
    return encodable(clip(text, limit))
