"""Adds up the counts of one block."""

import re
from collections.abc import Callable
from typing import Any

from tokensvc.catalog import Profile
from tokensvc.counting.durations import played_seconds
from tokensvc.counting.images import USUAL_SIZE, image_size, image_tokens
from tokensvc.counting.json_schema import References, decode
from tokensvc.counting.pdfs import read_pdf
from tokensvc.counting.templates import BREAK, CONTROL, TEMPLATES
from tokensvc.counting.traits import add_traits
from tokensvc.formats import Call, Media, Part, RawBlock, Reasoning, Result, Tool, raw_blocks
from tokensvc.formats.media import decode_base64
from tokensvc.formats.prompt import Timing, Unread
from tokensvc.formats.tools import is_run_by_provider
from tokensvc.tokenizing import engines

# Guesses for what a body does not show. Each is also its own standard deviation.
_PAGE_TEXT_TOKENS = 500
_BYTES_PER_PAGE = 50_000
_BUILTIN_TOOL_TOKENS = 300
_BYTES_PER_SECOND = {"audio": 16_000, "video": 160_000}
_REMOTE_DOCUMENT_STDDEV = 5_000
_PAGE_STDDEV = 270  # whether and at what size a page is also sent as a picture
_UNKNOWN_TOOL_STDDEV = 600
_RAW_BLOCK_STDDEV = 10
_AUDIO_ERROR = 0.1
# In recorded calls, a linked file lasts a few seconds, and a video on YouTube about a minute.
_LINKED_SECONDS, _YOUTUBE_SECONDS, _LINKED_SECONDS_STDDEV = 5, 60, 100

# The opening words of a long string in a schema.
_LONG_STRING = re.compile(r'"(?=([^"\\]{0,40}))((?:[^"\\]|\\.)*+)"')
_MIN_LONG_STRING_LENGTH = 400


class Tally:
    def __init__(self, profile: Profile, media_detail: str = "", template: str = "", format: str = "") -> None:
        self.counts: dict[str, float] = {}
        self.warnings: list[str] = []
        self._rules = profile.rules
        self._template = TEMPLATES[template or profile.rules.template]
        self._engine = engines.load(profile.vocabulary)
        self._stand_in = profile.stand_in
        self._media_detail = media_detail
        self._format = format

    def add(self, feature: str, amount: float) -> None:
        if amount:
            self.counts[feature] = self.counts.get(feature, 0) + amount

    def add_stddev(self, tokens: float, warning: str) -> None:
        self.add("doubt", tokens)
        if warning not in self.warnings:
            self.warnings.append(warning)

    def text(self, text: str) -> None:
        self.add("text", self._tokens(text))
        add_traits(self.counts, text, detailed=self._stand_in is not None)

    def markup(self, rendered: str) -> None:
        self.add("markup", self._rendered_tokens(rendered))

    def separator(self, before: tuple[Part, ...], separator: str) -> None:
        """Markup that follows some text, and may merge with its last token."""
        ending = before[-1][-32:] if before and isinstance(before[-1], str) else ""
        self.add("markup", self._tokens(ending + separator) - self._tokens(ending))

    def parts(self, parts: tuple[Part, ...], keeps_reasoning: bool) -> None:
        calls = []
        for part in parts:
            match part:
                case str():
                    self.text(part)
                case Call():
                    calls.append(part)
                case Result():
                    self._result(part)
                case Reasoning() if keeps_reasoning:
                    self._reasoning(part)
                case Media():
                    self._media(part)
                case RawBlock():
                    self._raw_block(part)
        if calls:
            self.add("calls", len(calls))
            self._rendered_text(self._template.calls(calls))
            if any(part and isinstance(part, str) for part in parts):
                self.markup(self._template.text_before_calls)
            if keeps_reasoning and Reasoning not in map(type, parts):
                self.markup(self._template.no_reasoning)
        if len(calls) > 1:
            self.add("parallel_groups", 1)
            self.add("parallel_calls", len(calls))

    def tool(self, tool: Tool) -> None:
        if tool.deferred:
            self.warnings.append("Deferred tools are charged only once a tool search has loaded them.")
            return
        if tool.notes:
            self.add("tool_schemas", round(self._own_tokens(tool.notes)))
        if tool.builtin:
            self._builtin(tool)
        else:
            self.add("tool_schemas", self._schema_tokens(tool, self._template.tool, self._template.expands_references))
            self.add("tool_count", 1)

    def unread(self, unread: Unread) -> None:
        text, media, encrypted = raw_blocks.split_base64(unread.json)
        self.parts(tuple(media), keeps_reasoning=False)
        self.counts = {"unread": round(self.counts.get("media", 0) + sum(map(self._own_tokens, (text, *encrypted))))}

    def response_schema(self, schema: Tool) -> None:
        self.add("tool_schemas", self._schema_tokens(schema, self._template.response_schema, expand=False))
        self.add("has_schema", 1)

    def _builtin(self, tool: Tool) -> None:
        """Only its definition is in the prompt. What the tool reads later is no part of the request's size."""
        known = next(
            (size for start, size in self._rules.builtin_tools.items() if tool.builtin.startswith(start)), None
        )
        self.add("opaque", _BUILTIN_TOOL_TOKENS if known is None else known)
        self.add("server_tools", is_run_by_provider(tool))
        self.add_stddev(
            _UNKNOWN_TOOL_STDDEV if known is None and is_run_by_provider(tool) else 150 + (known or 0) / 20,
            f"The provider's own tool {quoted(tool.builtin)} adds input that the request does not show.",
        )

    def _schema_tokens(self, tool: Tool, render: Callable[[Tool, Any], str], expand: bool) -> int:
        schema = decode(tool.schema or "{}")
        if schema is None:
            tokens = self._tokens(f"{tool.name} {tool.description} {tool.schema}")
            self.add_stddev(
                tokens / 3, "A schema is not JSON or is nested too deeply, so it was counted as plain text."
            )
            return tokens
        references = References(schema) if expand and '"$ref"' in tool.schema else None
        rendered = render(tool, references.expanded() if references else schema)
        tokens = self._rendered_tokens(rendered)
        if references and references.cut_short:
            self.add_stddev(
                tokens / 2, "A schema refers to itself, to something missing or to too much, and was estimated."
            )
        self._allow_for_unshown_text(tool, rendered + tool.notes)
        return tokens

    def _allow_for_unshown_text(self, tool: Tool, rendered: str) -> None:
        """Templates are reconstructed, so a long text that one leaves out may be shown all the same."""
        for opening, text in _LONG_STRING.findall(tool.schema + tool.returns):
            if len(text) >= _MIN_LONG_STRING_LENGTH and opening.strip() not in rendered:
                self.add_stddev(
                    self._tokens(text) / 2.5, "A schema holds a long text that the model is not known to see."
                )

    def _result(self, result: Result) -> None:
        self.add("results", 1)
        self.markup(self._template.result_label(result))
        text = "".join(part for part in result.parts if isinstance(part, str))
        self._rendered_text(self._template.result_text(text, result.parallel))
        self.parts(tuple(part for part in result.parts if not isinstance(part, str)), keeps_reasoning=True)

    def _rendered_text(self, rendered: str) -> None:
        self.add("markup", rendered.count(CONTROL))
        for text in _pieces(rendered):
            self.text(text)

    def _rendered_tokens(self, rendered: str) -> int:
        return rendered.count(CONTROL) + round(sum(map(self._own_tokens, _pieces(rendered))))

    def _own_tokens(self, text: str) -> float:
        """In the model's own tokenizer. For counts other than "text", which carry no traits for the prior to weigh."""
        counts: dict[str, float] = {"text": self._tokens(text)}
        if self._stand_in is None:
            return counts["text"]
        add_traits(counts, text, detailed=True)
        return sum(self._stand_in.slopes.get(name, 0) * count for name, count in counts.items())

    def _tokens(self, text: str) -> int:
        tokens = self._engine.count(text)
        if (limit := self._engine.sample_above) and len(text) > limit:
            self.add_stddev(tokens / 50, f"A text of over {limit:,} characters was counted from a sample.")
        return tokens

    def _reasoning(self, reasoning: Reasoning) -> None:
        self._rendered_text(reasoning.text and self._template.reasoning(reasoning.text))
        self.add("reasoning_parts", self._rules.encrypted_rate > 0)
        if reasoning.encrypted:
            self._encrypted(reasoning.encrypted, len(reasoning.text) / 4, "reasoning")

    def _encrypted(self, ciphertext: str, shown_tokens: float, what: str) -> None:
        whole = max(len(ciphertext) - self._rules.encrypted_envelope, 0) * self._rules.encrypted_rate
        self.add("opaque", max(whole - shown_tokens, 0))
        self.add_stddev(20 + whole / 2, f"Encrypted {what} was estimated from its length.")

    def _raw_block(self, block: RawBlock) -> None:
        text, media, encrypted = raw_blocks.contents_of(block)
        self.parts(tuple(media), keeps_reasoning=False)
        if not raw_blocks.is_known(block):
            tokens = self._tokens(text) + sum(map(len, encrypted)) / 4
            self.add("opaque", tokens)
            self.add_stddev(50 + tokens / 2, f"A block of type {quoted(block.kind)} was estimated from its JSON.")
            return
        self.text(text)
        self.add("calls", raw_blocks.is_call(block))
        self.add("results", raw_blocks.is_result(block))
        self.add("tool_references", block.kind == "tool_reference")
        self.add("doubt", _RAW_BLOCK_STDDEV)
        for ciphertext in encrypted:
            self._encrypted(ciphertext, 0, "content")

    def _media(self, media: Media) -> None:
        content = decode_base64(media.data)
        if media.kind == "image":
            self._image(media, content)
        elif media.kind == "document":
            self._document(media, content)
        else:
            self._recording(media, content)

    def _recording(self, media: Media, content: bytes) -> None:
        timing, rate, error = media.timing or Timing(), self._rules.audio_rate, _AUDIO_ERROR
        if media.kind == "video":
            video = self._rules.video
            frame = video.second.get(media.detail or self._media_detail, video.second["auto"]) - rate
            rate, error = rate + frame * (timing.frames_per_second or 1), video.error
        seconds = played_seconds(content, timing)
        if seconds is not None:
            self.add_stddev(10 + error * seconds * rate, "Audio and video are estimated from their duration.")
        elif content:
            seconds = len(content) / _BYTES_PER_SECOND[media.kind]
            self.add_stddev(200 + 2 * seconds * rate, "Audio or video of unknown duration is estimated from its size.")
        else:
            seconds = _YOUTUBE_SECONDS if "youtu" in media.reference else _LINKED_SECONDS
            self.add_stddev(
                _LINKED_SECONDS_STDDEV * rate,
                "Audio or video given by URL or id is never fetched, so its length is a guess.",
            )
        self.add("media", round(seconds * rate))

    def _image(self, media: Media, content: bytes) -> None:
        size = image_size(content)
        tokens = image_tokens(self._rules.image, *(size or USUAL_SIZE), media.detail or self._media_detail)
        self.add("media", tokens)
        self.add("images", 1)
        if size is None:
            cause = "given by URL or file id is never fetched" if media.reference else "could not be read"
            self.add_stddev(tokens * 0.6, f"An image {cause}, so it was priced at a usual size.")

    def _document(self, media: Media, content: bytes) -> None:
        rule = self._rules.pdf
        pdf = read_pdf(content, rule.text)
        pages = pdf.pages if pdf else 1 + len(content) // _BYTES_PER_PAGE
        page_text: float = _PAGE_TEXT_TOKENS if rule.text else 0
        if pdf and pdf.texts:
            page_text = sum(map(self._own_tokens, pdf.texts)) / len(pdf.texts)
        picture = rule.page if not rule.pictured_in or self._format in rule.pictured_in else 0
        tokens = round(pages * (picture + page_text))
        self.add("media", tokens)
        self.add("pages", pages)
        if media.reference:
            self.add_stddev(
                _REMOTE_DOCUMENT_STDDEV, "A file given by URL or id is never fetched; it was priced as one page."
            )
        elif pdf is None or (rule.text and not pdf.texts):
            self.add_stddev(tokens, "A document could not be read, so it was estimated from its size.")
        else:
            self.add_stddev(_PAGE_STDDEV * pages + tokens * 0.1, "PDFs are estimated from their pages and text.")


def quoted(name: str) -> str:
    """A caller's key or type name, made short and printable for a warning."""
    return ascii(name[:60])


def _pieces(rendered: str) -> list[str]:
    return rendered.replace(CONTROL, BREAK).split(BREAK)
