"""A PDF's pages and text, read with a fixed cap on the work."""

import io
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tokensvc.counting import workers
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Media, Part, Prompt, RawBlock, Result

if TYPE_CHECKING:
    from pypdf import PageObject

MAX_DOCUMENTS = 100  # in one request, as each may take seconds
MAX_PAGES_ACCEPTED = 10_000
MAX_PAGES = 1_000  # no provider takes more; a longer file is priced by its pages without being read
MAX_PAGES_READ = 24  # evenly spaced, and the rest are taken to be like them
MAX_CONTENT_BYTES = 2_000_000  # of drawing instructions, over all the pages read
MAX_STREAM_BYTES = 4_000_000  # of any one stream, once inflated
MAX_OPERATIONS = 300_000
_PDF_IN_BASE64 = "JVBERi0"

# pypdf's complaints about a damaged file can quote its content.
logging.getLogger("pypdf").setLevel(logging.CRITICAL)


class Pdf(Struct, frozen=True):
    pages: int
    texts: list[str]  # of the pages that were read


class _OverBudgetError(Exception):
    pass


class _Budget:
    def __init__(self) -> None:
        self._bytes = MAX_CONTENT_BYTES
        self._operations = MAX_OPERATIONS

    def read(self, page: "PageObject") -> str:
        contents = page.get_contents()
        self._bytes -= 0 if contents is None else len(contents.get_data())
        if self._bytes < 0:
            raise _OverBudgetError
        return page.extract_text(visitor_operand_before=self._spend)

    def _spend(self, *_: object) -> None:
        self._operations -= 1
        if self._operations < 0:
            raise _OverBudgetError


def limit_documents(prompt: Prompt) -> None:
    parts = [part for message in (*prompt.system, *prompt.messages) for part in message.parts if type(part) is not str]
    if _documents(parts) + sum(entry.json.count(_PDF_IN_BASE64) for entry in prompt.all_unread) > MAX_DOCUMENTS:
        raise InvalidInputError("request", f"holds more than {MAX_DOCUMENTS} documents")


def _documents(parts: Iterable[Part]) -> int:
    found = 0
    for part in parts:
        if isinstance(part, Result):
            found += _documents(part.parts)
        elif isinstance(part, Media):
            found += part.kind == "document" and bool(part.data)
        elif isinstance(part, RawBlock):
            found += part.json.count(_PDF_IN_BASE64)
    return found


def read_pdf(content: bytes, with_text: bool) -> Pdf | None:
    """None when the file is no readable PDF."""
    if b"%PDF" not in content[:1024]:
        return None
    try:
        return workers.call(_read_within_limits, content, with_text)
    except workers.WorkerDiedError:
        return None


def _read_within_limits(content: bytes, with_text: bool) -> Pdf | None:
    from pypdf import apply_configuration

    # A few kilobytes can inflate to gigabytes, in any stream that a page refers to.
    with apply_configuration(
        zlib_maximum_output_length=MAX_STREAM_BYTES,
        lzw_maximum_output_length=MAX_STREAM_BYTES,
        brotli_maximum_output_length=MAX_STREAM_BYTES,
        run_length_maximum_output_length=MAX_STREAM_BYTES,
        stream_parsing_work_maximum_count=MAX_OPERATIONS,
        page_tree_maximum_entries=2 * MAX_PAGES_ACCEPTED,
        jbig2dec_binary=None,
    ):
        return _read(content, with_text)


def _read(content: bytes, with_text: bool) -> Pdf | None:
    from pypdf import PdfReader

    try:
        reader = PdfReader(io.BytesIO(content))
        tree: Any = reader.root_object["/Pages"]
        declared = int(tree.get("/Count", 0))
        pages = reader.pages
        count = declared if declared > MAX_PAGES_ACCEPTED else len(pages)
    except Exception:  # pypdf lets many kinds of error out of a damaged file
        return None
    if count > MAX_PAGES_ACCEPTED:
        raise InvalidInputError("request", f"holds a PDF of more than {MAX_PAGES_ACCEPTED:,} pages")
    texts: list[str] = []
    if with_text and count <= MAX_PAGES:
        budget, wanted = _Budget(), min(count, MAX_PAGES_READ)
        with suppress(Exception):  # what was read before the damage or the cap stands for the rest
            for step in range(wanted):
                texts.append(budget.read(pages[step * count // wanted]))
    return Pdf(count, texts) if count else None
