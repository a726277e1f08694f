"""Attachments, however a format spells them."""

import base64
import re

from tokensvc.formats.prompt import Media, MediaKind, Part

_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_TEXT_SUFFIXES = ("json", "xml", "yaml", "javascript")
_SIGNATURES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP": "image/*",
    rb"RIFF....WAVE|ID3|OggS|fLaC": "audio/*",
    rb"%PDF": "application/pdf",
}


def media_kind(mime_type: str, default: MediaKind = "document") -> MediaKind:
    return _KINDS.get(mime_type.partition("/")[0].lower(), default)


def decode_base64(data: str) -> bytes:
    """Standard or URL-safe, padded or not. Empty when it is no base64."""
    try:
        return base64.urlsafe_b64decode(data + "==")
    except ValueError:
        return b""


def mime_type_of(data: str) -> str:
    """For base64 that comes without a type. Empty when it starts like no file that providers take."""
    start = decode_base64(data[:16])
    return next((name for signature, name in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), "")


def inline(mime_type: str, data: str, default: MediaKind = "document", detail: str = "") -> Part:
    """Base64 content. A text file is its text."""
    mime_type = mime_type.partition(";")[0].lower()
    kind = media_kind(mime_type, default)
    is_text = kind == "document" and (mime_type.startswith("text/") or mime_type.endswith(_TEXT_SUFFIXES))
    if is_text and (content := decode_base64(data)):
        return content.decode(errors="replace")
    return Media(kind, data, detail=detail)


def from_url(url: str, kind: MediaKind, detail: str = "") -> Part:
    if url[:5].lower() != "data:":
        return Media(kind, "", url, detail)
    header, _, data = url.partition(",")
    return inline(header[5:], data, kind, detail)


def from_url_or_base64(value: str, mime_type: str, default: MediaKind = "document") -> Part:
    if ":" in value[:12]:
        return from_url(value, media_kind(mime_type, default))
    return inline(mime_type or mime_type_of(value), value, default)
