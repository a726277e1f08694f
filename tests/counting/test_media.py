import base64
import io

import pytest
from PIL import Image

from tests.documents import document, pdf
from tokensvc.counting.pdfs import MAX_CONTENT_BYTES, MAX_PAGES


def picture(width, height, format="PNG"):
    stream = io.BytesIO()
    Image.new("L", (width, height)).save(stream, format)
    return base64.b64encode(stream.getvalue()).decode()


def asking(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def image_url(data, detail=None):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}", "detail": detail}}


@pytest.mark.parametrize(
    ("model", "size", "detail", "expected"),
    [
        ("gpt-4o", (1024, 1024), None, 765),
        ("gpt-4o", (2048, 4096), "high", 1105),
        ("gpt-4o", (1024, 1024), "low", 85),
        ("gpt-5.4", (1024, 1024), None, 1229),
        ("gpt-5.4", (2048, 2048), "high", 3000),
        ("claude-sonnet-4-5", (200, 200), None, 64),
        ("claude-sonnet-4-5", (1000, 1000), None, 1296),
        ("claude-sonnet-4-5", (1920, 1080), None, 1560),
        ("claude-sonnet-4-5", (2000, 1500), None, 1564),
        ("claude-sonnet-4-5", (5000, 1), None, 56),
        ("claude-opus-4-7", (1920, 1080), None, 2691),
        ("claude-opus-4-7", (3840, 2160), None, 4784),
        ("gemini-2.0-flash", (384, 384), None, 258),
    ],
)
def test_images_cost_what_the_providers_publish(count, model, size, detail, expected):
    counted = count(model, asking(image_url(picture(*size), detail)))
    assert (counted["media"], counted["warnings"]) == (expected, "")


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_inside_a_tool_result_counts(count, format):
    image = {"type": "data", "mimeType": f"image/{format.lower()}", "data": picture(280, 56, format)}
    body = {"messages": [{"role": 1, "content": [{"type": "tool_result", "callId": "1", "content": [image]}]}]}
    assert count("claude-sonnet-4-5", body)["media"] == 20


@pytest.mark.parametrize(
    ("block", "warning"),
    [
        (image_url("not base64 ✗"), "could not be read"),
        (image_url(picture(9, 9)[:16]), "could not be read"),
        ({"type": "image_url", "image_url": "https://example.invalid/cat.png"}, "never fetched"),
        (document(pdf(1)[:200]), "could not be read"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "never fetched"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA" * 5000}}, "Audio"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_estimated_with_a_warning(count, block, warning):
    counted = count("gpt-4o", asking(block))
    assert counted["media"] > 0
    assert counted["doubt"] > 0
    assert warning in counted["warnings"]


def test_pdfs_cost_their_pages_and_text(count):
    assert count("gemini-2.5-pro", asking(document(pdf(3))))["media"] == 3 * 258
    assert count("gpt-4o", asking(document(pdf(100))))["media"] == 100 * 5


def test_pdf_work_is_capped(count):
    many = count("gpt-4o", asking(document(pdf(MAX_PAGES + 1))))
    assert many["pages"] == MAX_PAGES + 1
    assert "estimated from its size" in many["warnings"]
    dense = count("gpt-4o", asking(document(pdf(1, b"q Q " * MAX_CONTENT_BYTES))))
    assert "estimated from its size" in dense["warnings"]


def test_a_text_file_is_its_text(count):
    data = base64.b64encode(b"one two three").decode()
    assert (
        count("gpt-4o", {"contents": {"parts": {"inlineData": {"mimeType": "text/plain", "data": data}}}})["text"] == 3
    )
