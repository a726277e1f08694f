"""Audio and video cost their duration, whatever their size in bytes."""

import base64
import struct

import pytest

from tokensvc.errors import InvalidInputError


def box(kind, content):
    return struct.pack(">I4s", 8 + len(content), kind) + content


def mp4(seconds, size=100):
    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1000, seconds * 1000) + bytes(80))
    return encoded(box(b"ftyp", b"isom\0\0\2\0isommp41") + box(b"moov", header) + box(b"mdat", bytes(size)))


def encoded(content):
    return base64.b64encode(content).decode()


def blob(mime_type, data, **beside):
    return {"inlineData": {"mimeType": mime_type, "data": data}, **beside}


WEBM = encoded(b"\x1a\x45\xdf\xa3\x80\x2a\xd7\xb1\x83\x0f\x42\x40\x44\x89\x88" + struct.pack(">d", 60_000))
AVI = encoded(b"RIFF\0\0\0\0AVI LIST\0\0\0\0hdrlavih" + struct.pack("<6I", 56, 40_000, 0, 0, 0, 1500))
YOUTUBE = {"fileData": {"fileUri": "https://www.youtube.com/watch?v=a"}}
PARTS = {
    "ten minutes in few bytes": (blob("video/mp4", mp4(600)), 157_800),
    "five seconds in many bytes": (blob("video/mp4", mp4(5, 2_000_000)), 1_315),
    "WebM": (blob("video/webm", WEBM), 15_780),
    "AVI": (blob("video/avi", AVI), 15_780),
    "a clip": (blob("video/mp4", mp4(600), videoMetadata={"startOffset": "540s", "endOffset": "9000s"}), 15_780),
    "two frames a second": (blob("video/mp4", mp4(60), videoMetadata={"fps": 2}), 29_640),
    "low resolution": (blob("video/mp4", mp4(60), mediaResolution={"level": "MEDIA_RESOLUTION_LOW"}), 6_000),
    "a link with offsets": ({**YOUTUBE, "video_metadata": {"start_offset": "60s", "end_offset": "1860s"}}, 473_400),
    "a link of unknown length": (YOUTUBE, 15_780),
    "a file of unknown length": ({"fileData": {"fileUri": "files/a", "mimeType": "video/mp4"}}, 1_315),
    "raw audio": (blob("audio/pcm", encoded(bytes(32_000 * 60))), 1_920),
    "raw audio that starts like an MP3": (blob("audio/pcm", encoded(b"\xff\xfb\x90\x00" * 8_000 * 60)), 1_920),
    "raw audio at a rate": (blob("audio/L16;codec=pcm;rate=24000", encoded(bytes(48_000 * 10))), 320),
}


@pytest.mark.parametrize("name", PARTS)
def test_gemini_charges_by_the_second(service, name):
    part, tokens = PARTS[name]
    count = service.count(model="gemini-2.5-flash", request={"contents": [{"role": "user", "parts": [part]}]})
    assert count.estimate == pytest.approx(tokens, abs=5)
    assert count.warnings


def test_gemini_3_charges_less_for_a_frame_also_in_an_interaction(service):
    video = {"type": "video", "data": mp4(600), "processing": {"type": "static", "end_offset": "60s"}}
    count = service.count(model="gemini-3-flash", request={"input": [video]})
    assert count.estimate == pytest.approx(60 * (70 + 32), abs=5)


@pytest.mark.parametrize("video", [{"data": mp4(10, 300_000)}, {"url": f"data:video/mp4;base64,{mp4(10)}"}])
def test_llama_cpps_video_is_not_text(service, video):
    messages = [{"role": "user", "content": [{"type": "input_video", "input_video": video}]}]
    assert service.count(model="qwen3.5", request=messages).estimate == pytest.approx(2_630, abs=20)


@pytest.mark.parametrize("offset", ["soon", "-1s", "nan", [1]])
def test_a_bad_offset_is_named(service, offset):
    contents = [{"parts": [{**YOUTUBE, "videoMetadata": {"endOffset": offset}}]}]
    with pytest.raises(InvalidInputError, match="endOffset"):
        service.count(model="gemini-2.5-flash", request={"contents": contents})
