"""Attachments, however a format spells them."""

import base64
import re

from msgspec.structs import replace

from tokensvc.errors import InvalidInputError
from tokensvc.formats.prompt import Media, MediaKind, Part, Timing
from tokensvc.formats.reading import Node

_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_TEXT_SUFFIXES = ("json", "xml", "yaml", "javascript")
_SIGNATURES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP": "image/*",
    rb"RIFF....WAVE|ID3|OggS|fLaC": "audio/*",
    rb"....ftyp(iso|mp4|avc|qt)|\x1a\x45\xdf\xa3|RIFF....AVI ": "video/*",
    rb"%PDF": "application/pdf",
}
_VIDEO_LINK = re.compile(r"//([\w-]+\.)?(youtube\.com|youtu\.be)/|\.(mp4|mov|webm|mkv|avi|mpe?g)($|\?)", re.IGNORECASE)
# Audio with no header, by subtype: the bytes of one sample, and the usual samples a second.
_RAW_AUDIO = {"pcm": (2, 16_000), "l16": (2, 16_000), "pcm16": (2, 24_000), "alaw": (1, 8_000), "mulaw": (1, 8_000)}
_PARAMETER = re.compile(r";\s*(rate|channels)=(\d{1,7})")
_MAX_NUMBER = 10**7


def media_kind(mime_type: str, default: MediaKind = "document") -> MediaKind:
    return _KINDS.get(mime_type.partition("/")[0].lower(), default)


def linked_kind(mime_type: str, url: str) -> MediaKind:
    """Gemini takes a link to a video without its type."""
    return media_kind(mime_type, "video" if not mime_type and _VIDEO_LINK.search(url) else "document")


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
    timing = _raw_audio_timing(mime_type.lower())
    mime_type = mime_type.partition(";")[0].lower()
    kind = media_kind(mime_type, default)
    is_text = kind == "document" and (mime_type.startswith("text/") or mime_type.endswith(_TEXT_SUFFIXES))
    if is_text and (content := decode_base64(data)):
        return content.decode(errors="replace")
    return Media(kind, data, detail=detail, timing=timing)


def _raw_audio_timing(mime_type: str) -> Timing | None:
    kind, _, subtype = mime_type.partition(";")[0].strip().partition("/")
    if kind != "audio" or subtype not in _RAW_AUDIO:
        return None
    width, usual_rate = _RAW_AUDIO[subtype]
    given = {name: int(number) for name, number in _PARAMETER.findall(mime_type)}
    return Timing(bytes_per_second=width * (given.get("rate") or usual_rate) * (given.get("channels") or 1))


def clipped(part: Part, clip: Node, start: str, *ends: str) -> Part:
    """A video, with the offsets and the frame rate that `clip` gives under these keys."""
    if not isinstance(part, Media):
        return part
    end = next(filter(None, [_number(clip, key) for key in ends]), 0.0)
    timing = Timing(_number(clip, start), end, _number(clip, "fps"))
    if timing == Timing():
        return part
    return replace(part, kind="video" if part.kind == "document" else part.kind, timing=timing)


def _number(parent: Node, key: str) -> float:
    """Google writes a duration as "12.5s", or as an object of seconds and nanoseconds."""
    value = parent.take(key) or 0
    if isinstance(value, dict):
        value = value.get("seconds", 0)
    try:
        number = float(value.removesuffix("s") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = -1.0
    if not 0 <= number < _MAX_NUMBER:
        raise InvalidInputError(f"{parent.path}.{key}", f'expected a number below {_MAX_NUMBER}, such as 2 or "12.5s"')
    return number


def from_url(url: str, kind: MediaKind, detail: str = "") -> Part:
    if url[:5].lower() != "data:":
        return Media(kind, "", url, detail)
    header, _, data = url.partition(",")
    return inline(header[5:], data, kind, detail)


def from_url_or_base64(value: str, mime_type: str, default: MediaKind = "document") -> Part:
    if ":" in value[:12]:
        return from_url(value, media_kind(mime_type, default))
    return inline(mime_type or mime_type_of(value), value, default)
