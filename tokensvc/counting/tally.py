"""Adds up the counts of one block."""

import re

from tokensvc.catalog import Profile, engines
from tokensvc.counting.images import USUAL_SIZE, image_size, image_tokens
from tokensvc.counting.pdfs import read_pdf
from tokensvc.counting.schemas import decode
from tokensvc.counting.templates import TEMPLATES, Template
from tokensvc.counting.traits import text_traits
from tokensvc.prompt import Call, Media, Part, Reasoning, Result, Tool, Unknown
from tokensvc.prompt.media import decode_base64

# Guesses for what a body does not show. Each is also its own standard deviation.
_PAGE_TEXT_TOKENS = 500
_BYTES_PER_PAGE = 50_000
_BUILTIN_TOOL_TOKENS = 300
_REMOTE_RECORDING_TOKENS = 2_000
_RECORDING_BYTES_PER_TOKEN = {"audio": 500, "video": 600}
# Whatever a provider's own tool reads is charged as input too.
_BUILTIN_TOOL_DOUBT = 4_000
_REMOTE_DOCUMENT_DOUBT = 5_000

_BINARY = re.compile(r"[A-Za-z0-9+/=_-]{200,}")


class Tally:
    def __init__(self, profile: Profile, media_detail: str = "") -> None:
        self.counts: dict[str, float] = {}
        self.warnings: list[str] = []
        self._rules = profile.rules
        self._engine = engines.load(profile.vocabulary)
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
        for trait, amount in text_traits(text.encode(errors="replace")).items():
            self.add(trait, amount)

    def markup(self, text: str) -> None:
        self.add("markup", self._tokens(text))

    def parts(self, parts: tuple[Part, ...], template: Template, keeps_reasoning: bool) -> None:
        for part in parts:
            match part:
                case str():
                    self.text(part)
                case Call():
                    self.add("calls", 1)
                    for text in template.call(part):
                        self.text(text)
                case Result():
                    self.add("results", 1)
                    self.parts(part.parts, template, keeps_reasoning)
                case Reasoning() if keeps_reasoning:
                    self._reasoning(part)
                case Media():
                    self._media(part)
                case Unknown():
                    self._unknown(part)

    def tool(self, tool: Tool, is_response_schema: bool) -> None:
        if tool.builtin:
            known = (tokens for start, tokens in self._rules.builtin_tools.items() if tool.builtin.startswith(start))
            self.add("opaque", next(known, _BUILTIN_TOOL_TOKENS))
            self.doubt(_BUILTIN_TOOL_DOUBT, f"The provider's own tool {_label(tool.builtin)} adds unseen input.")
            return
        template = TEMPLATES[self._rules.template]
        schema = decode(tool.schema or "{}")
        if schema is None:
            tokens = self._tokens(f"{tool.name} {tool.description} {tool.schema}")
            self.doubt(tokens / 3, "A schema is not JSON or is nested too deeply, so it was counted as plain text.")
        else:
            tokens = self._tokens((template.response_schema if is_response_schema else template.tool)(tool, schema))
        if tool.deferred:
            self.doubt(tokens, "Deferred tools are charged only once a tool search has loaded them.")
            return
        self.add("tool_schemas", tokens)
        self.add("has_schema" if is_response_schema else "tool_count", 1)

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
            self.doubt(50 + 2 * tokens, "Audio and video are estimated from their size alone.")

    def _image(self, media: Media, content: bytes) -> None:
        size = image_size(content)
        tokens = image_tokens(self._rules.image, *(size or USUAL_SIZE), media.detail or self._media_detail)
        self.add("media", tokens)
        if size is None:
            cause = "given by URL or file id is never fetched" if media.reference else "could not be read"
            self.doubt(tokens * 0.6, f"An image {cause}, so it was priced at a usual size.")

    def _document(self, media: Media, content: bytes) -> None:
        rule = self._rules.pdf
        pdf = read_pdf(content, rule.text)
        pages = pdf.pages if pdf else 1 + len(content) // _BYTES_PER_PAGE
        page_text: float = _PAGE_TEXT_TOKENS if rule.text else 0
        if pdf and pdf.texts:
            page_text = sum(map(self._tokens, pdf.texts)) / len(pdf.texts)
        tokens = round(rule.base + pages * (rule.page + page_text))
        self.add("media", tokens)
        if media.reference:
            self.doubt(_REMOTE_DOCUMENT_DOUBT, "A file given by URL or id is never fetched; it was priced as one page.")
        elif pdf is None or (rule.text and not pdf.texts):
            self.doubt(tokens, "A document could not be read, so it was estimated from its size.")
        else:
            self.doubt(20 + tokens * 0.15, "PDFs are estimated from their pages and text.")


def _label(name: str) -> str:
    """A caller's type name, made short and printable for a warning."""
    return ascii(name[:60])
