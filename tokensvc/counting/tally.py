"""Adds up the counts of one block."""

import re
from collections.abc import Callable
from typing import Any

from tokensvc.catalog import Profile
from tokensvc.counting.images import USUAL_SIZE, image_size, image_tokens
from tokensvc.counting.json_schema import References, decode
from tokensvc.counting.pdfs import read_pdf
from tokensvc.counting.templates import BREAK, CONTROL, TEMPLATES
from tokensvc.counting.traits import add_traits
from tokensvc.formats import Call, Media, Part, Reasoning, Result, Tool, Unknown
from tokensvc.formats.media import decode_base64
from tokensvc.tokenizing import engines

# Guesses for what a body does not show. Each is also its own standard deviation.
_PAGE_TEXT_TOKENS = 500
_BYTES_PER_PAGE = 50_000
_BUILTIN_TOOL_TOKENS = 300
_REMOTE_RECORDING_TOKENS = 2_000
_RECORDING_BYTES_PER_TOKEN = {"audio": 500, "video": 600}
# Whatever a provider's own tool reads is charged as input too.
_BUILTIN_TOOL_DOUBT = 8_000
_REMOTE_DOCUMENT_DOUBT = 5_000
_PAGE_DOUBT = 200  # whether and at what size a page is also sent as a picture

_RUN_BY_CLIENT = ("bash", "text_editor", "computer", "memory", "apply_patch", "local_shell")
_BINARY = re.compile(r"[A-Za-z0-9+/=_-]{200,}")


class Tally:
    def __init__(self, profile: Profile, media_detail: str = "", template: str = "") -> None:
        self.counts: dict[str, float] = {}
        self.warnings: list[str] = []
        self._rules = profile.rules
        self._template = TEMPLATES[template or profile.rules.template]
        self._engine = engines.load(profile.vocabulary)
        self._stand_in = profile.stand_in
        self._media_detail = media_detail

    def add(self, feature: str, amount: float) -> None:
        if amount:
            self.counts[feature] = self.counts.get(feature, 0) + amount

    def doubt(self, tokens: float, warning: str) -> None:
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
                case Unknown():
                    self._unknown(part)
        if calls:
            self.add("calls", len(calls))
            self._rendered_text(self._template.calls(calls))
            if any(part and isinstance(part, str) for part in parts):
                self.markup(self._template.text_before_calls)
        if len(calls) > 1:
            self.add("parallel_groups", 1)
            self.add("parallel_calls", len(calls))

    def tool(self, tool: Tool) -> None:
        if tool.builtin:
            self._builtin(tool.builtin)
            return
        tokens = self._schema_tokens(tool, self._template.tool, self._template.expands_references)
        if tool.deferred:
            self.doubt(tokens / 2, "Deferred tools are charged only once a tool search has loaded them.")
        else:
            self.add("tool_schemas", tokens)
            self.add("tool_count", 1)

    def response_schema(self, schema: Tool) -> None:
        self.add("tool_schemas", self._schema_tokens(schema, self._template.response_schema, expand=False))
        self.add("has_schema", 1)

    def _builtin(self, kind: str) -> None:
        known = (tokens for start, tokens in self._rules.builtin_tools.items() if kind.startswith(start))
        self.add("opaque", next(known, _BUILTIN_TOOL_TOKENS))
        doubt = _BUILTIN_TOOL_TOKENS if kind.startswith(_RUN_BY_CLIENT) else _BUILTIN_TOOL_DOUBT
        self.doubt(doubt, f"The provider's own tool {_label(kind)} adds input that the request does not show.")

    def _schema_tokens(self, tool: Tool, render: Callable[[Tool, Any], str], expand: bool) -> int:
        schema = decode(tool.schema or "{}")
        if schema is None:
            tokens = self._tokens(f"{tool.name} {tool.description} {tool.schema}")
            self.doubt(tokens / 3, "A schema is not JSON or is nested too deeply, so it was counted as plain text.")
            return tokens
        if not (expand and '"$ref"' in tool.schema):
            return self._rendered_tokens(render(tool, schema))
        references = References(schema)
        tokens = self._rendered_tokens(render(tool, references.expanded()))
        if references.cut_short:
            self.doubt(tokens / 2, "A schema refers to itself, to something missing or to too much, and was estimated.")
        return tokens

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
            self.doubt(tokens / 50, f"A text of over {limit:,} characters was counted from a sample.")
        return tokens

    def _reasoning(self, reasoning: Reasoning) -> None:
        self.text(reasoning.text)
        if reasoning.encrypted:
            whole = max(len(reasoning.encrypted) - self._rules.encrypted_envelope, 0) * self._rules.encrypted_rate
            self.add("opaque", max(whole - len(reasoning.text) / 4, 0))
            self.doubt(20 + whole / 2, "Encrypted reasoning was estimated from its length.")

    def _unknown(self, block: Unknown) -> None:
        visible = _BINARY.sub("", block.json)
        tokens = self._tokens(visible) + (len(block.json) - len(visible)) * self._rules.encrypted_rate
        self.add("opaque", tokens)
        self.doubt(50 + tokens / 2, f"A block of type {_label(block.kind)} was estimated from its JSON.")

    def _media(self, media: Media) -> None:
        content = decode_base64(media.data)
        if media.kind == "image":
            self._image(media, content)
        elif media.kind == "document":
            self._document(media, content)
        else:
            tokens = len(content) // _RECORDING_BYTES_PER_TOKEN[media.kind] if content else _REMOTE_RECORDING_TOKENS
            self.add("media", tokens)
            self.doubt(200 + 2 * tokens, "Audio and video are estimated from their size alone.")

    def _image(self, media: Media, content: bytes) -> None:
        size = image_size(content)
        tokens = image_tokens(self._rules.image, *(size or USUAL_SIZE), media.detail or self._media_detail)
        self.add("media", tokens)
        self.add("images", 1)
        if size is None:
            cause = "given by URL or file id is never fetched" if media.reference else "could not be read"
            self.doubt(tokens * 0.6, f"An image {cause}, so it was priced at a usual size.")

    def _document(self, media: Media, content: bytes) -> None:
        rule = self._rules.pdf
        pdf = read_pdf(content, rule.text)
        pages = pdf.pages if pdf else 1 + len(content) // _BYTES_PER_PAGE
        page_text: float = _PAGE_TEXT_TOKENS if rule.text else 0
        if pdf and pdf.texts:
            page_text = sum(map(self._own_tokens, pdf.texts)) / len(pdf.texts)
        tokens = round(pages * (rule.page + page_text))
        self.add("media", tokens)
        self.add("pages", pages)
        if media.reference:
            self.doubt(_REMOTE_DOCUMENT_DOUBT, "A file given by URL or id is never fetched; it was priced as one page.")
        elif pdf is None or (rule.text and not pdf.texts):
            self.doubt(tokens, "A document could not be read, so it was estimated from its size.")
        else:
            self.doubt(_PAGE_DOUBT * pages + tokens * 0.1, "PDFs are estimated from their pages and text.")


def _label(name: str) -> str:
    """A caller's type name, made short and printable for a warning."""
    return ascii(name[:60])


def _pieces(rendered: str) -> list[str]:
    return rendered.replace(CONTROL, BREAK).split(BREAK)
