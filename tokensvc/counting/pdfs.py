"""A PDF's pages and text, read with a fixed cap on the work."""

import io
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from pypdf import PageObject

MAX_PAGES = 1_000  # no provider takes more; a longer file is priced by its pages without being read
MAX_PAGES_READ = 24  # evenly spaced, and the rest are taken to be like them
MAX_CONTENT_BYTES = 2_000_000  # of drawing instructions, over all the pages read
MAX_STREAM_BYTES = 4_000_000  # of any one stream, once inflated
MAX_OPERATIONS = 300_000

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


def read_pdf(content: bytes, with_text: bool) -> Pdf | None:
    """None when the file is no readable PDF."""
    if b"%PDF" not in content[:1024]:
        return None
    from pypdf import apply_configuration

    # A few kilobytes can inflate to gigabytes, in any stream that a page refers to.
    with apply_configuration(
        zlib_maximum_output_length=MAX_STREAM_BYTES,
        lzw_maximum_output_length=MAX_STREAM_BYTES,
        brotli_maximum_output_length=MAX_STREAM_BYTES,
        run_length_maximum_output_length=MAX_STREAM_BYTES,
        stream_parsing_work_maximum_count=MAX_OPERATIONS,
        page_tree_maximum_entries=10 * MAX_PAGES,
        jbig2dec_binary=None,
    ):
        return _read(content, with_text)


def _read(content: bytes, with_text: bool) -> Pdf | None:
    from pypdf import PdfReader

    try:
        pages = PdfReader(io.BytesIO(content)).pages
        count = len(pages)
    except Exception:  # pypdf lets many kinds of error out of a damaged file
        return None
    texts: list[str] = []
    if with_text and count <= MAX_PAGES:
        budget, wanted = _Budget(), min(count, MAX_PAGES_READ)
        with suppress(Exception):  # what was read before the damage or the cap stands for the rest
            for step in range(wanted):
                texts.append(budget.read(pages[step * count // wanted]))
    return Pdf(count, texts) if count else None
