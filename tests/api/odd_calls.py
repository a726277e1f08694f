"""Turn a case made from the OpenAPI document into one that gets past the first checks.

The schemas cannot say "exactly one subject", nor what a request, a usage object or an error looks like.
"""

import json
from urllib.parse import quote

from tests.api import odd_prompts
from tests.api.odd_json import NUMBERS, TEXTS, damaged, odd_value, places

# Most calls go to a few routes, so that their state builds up.
_BUSY_MODELS = ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro", "acme/unheard-of"]
_MODELS = ["gpt-4", "gpt-4.1-mini", "gpt-5.4", "o3", "gpt-oss:20b", "claude-3-opus", "claude-opus-4-7", "gemini-3-pro"]
_MODELS += ["gemini-1.5-flash", "gemma-3", "deepseek-reasoner", "qwen3-coder", "llama-3.3-70b", "pixtral", "grok-4"]
_MODELS += ["glm-4.6", "/models//a.gguf", "-", ":", "@/", "%00", "模型😀", "İ" * 256, "gpt-" + "9" * 250, "claude-٣"]
_SMALL_FIELDS = ("detail", "id", "sent_at", "status", "timestamp", "threshold", "max_prompt_tokens", "context_window")
_OVERFLOWS = [
    "prompt is too long: {0} tokens > {1} maximum",
    "This model's maximum context length is {1} tokens. However, your messages resulted in {0} tokens.",
    "This model's maximum context length is {1} tokens. However, you requested {3} tokens "
    "({0} in the messages, {2} in the completion).",
    "This model's maximum context length is {1} tokens. Your prompt contains at least {0} input tokens.",
    "input length and `max_tokens` exceed context limit: {0} + {2} > {1}",
    "The input token count ({0}) exceeds the maximum number of tokens allowed ({1}).",
    "Prompt exceeds the context length of {1}k tokens by {0}m tokens",
    "Prompt too long; exceeded max context length by {0} tokens",
    "输入长度 {0} 超过最大上下文长度 {1}",
    "Your input exceeds the context window of this model.",
    "max_tokens: {2} > {1}, which is the maximum allowed number of output tokens",
    "Request too large: {0} bytes",
    "Rate limit reached: Limit {1}, Requested {0}",
]


class OddCalls:
    def __init__(self, random, folder):
        self._random = random
        self._pick = random.choice
        self._donors = []
        self._histories = {}
        self._gain = 1
        (folder / "broken.json").write_text("{}")
        paths = [f"{folder}/{name}" for name in ("broken.json", "missing", "", "\0", "\ud800", "😀" * 100)]
        self._tokenizers = ["o200k_base", "cl100k_base", "", *paths]

    def confine(self, case):
        """`tokenizer` may be a path, and a generated one could name any file."""
        if case.method == "PUT":
            case.body = self._confined(case.body)
        return case

    def deepen(self, case):
        """A new case for the same operation, with some of this one's values."""
        generated = case.body if isinstance(case.body, dict) else {}
        self._donors = [parent[key] for parent, key in places(generated)]
        name = case.operation.definition.raw["operationId"]
        model = self._pick(_BUSY_MODELS if self._chance(0.7) else _MODELS)
        conversation = self._pick(odd_prompts.FORMATS)
        if case.method == "DELETE" and self._chance(0.997):
            model, conversation = self._pick(_MODELS), self._pick([conversation, *["other"] * 20])
        path = {"model": quote(model, safe=""), "id": conversation}
        parts = {"path_parameters": {each.name: path[each.name] for each in case.operation.path_parameters}}
        if case.method in ("POST", "PUT"):
            body = self._body(name, model, conversation)
            if case.method == "POST":
                body |= {key: generated[key] for key in _SMALL_FIELDS if key in generated and self._chance(0.2)}
            body = self._damaged(body)
            # As bytes, because Schemathesis would not send NaN or a lone surrogate.
            parts["body"] = json.dumps(self._confined(body) if case.method == "PUT" else body).encode()
            parts["media_type"] = "application/json"
        return case.operation.Case(**parts)

    def _confined(self, body):
        if isinstance(body, dict) and isinstance(body.get("tokenizer"), str):
            return {**body, "tokenizer": self._pick(self._tokenizers[: self._pick([2, None])])}
        return body

    def _body(self, operation, model, format):
        route = {"model": self._pick([model, {"id": model, "maxInputTokens": self._limit()}])}
        route |= self._some(0.1, gateway=self._pick(["vertex", "ollama"]), client="editor")
        match operation:
            case "count":
                return route | self._subject(format) | self._some(0.5, detail=True)
            case "count_batch":
                return route | {"items": [self._subject(format), self._pick(TEXTS)], "detail": self._chance(0.5)}
            case "report_usage":
                subject, size = self._reported(format)
                report = self._pick([{"prompt_tokens": size}, {"usage": self._usage(size)}])
                report |= self._some(0.5, conversation=format)
                return route | subject | report | self._some(0.1, id=self._pick([1, "a"]), sent_at=self._moment())
            case "report_error":
                subject, size = self._reported(format)
                return route | self._pick([subject, subject, {}]) | {"error": self._error(size), "status": 400}
            case "check_summarize":
                return route | self._policy() | self._some(0.7, request=self._request(format))
            case "plan_context":
                request = self._request(format)
                history = self._pick([{"request": request}, {"messages": request[self._histories[format][0]]}])
                return route | self._policy() | history | self._some(0.5, timestamp=self._moment(), format=format)
            case "rollback_context":
                return {"timestamp": self._moment()}
            case "check_cache_drop":
                readings = {"previous": self._usage(self._size(9000)), "current": self._size(100)}
                return readings | {"previous_request": self._request(format), "request": self._request(format)}
            case "observe_events":
                data = {"model": model, "inputTokens": 9000, "cacheReadTokens": self._size(8000)}
                usage = {"type": "assistant.usage", "data": data, "id": self._random.randrange(200)}
                return {"events": [{"type": "assistant.turn_start"}, usage, {"type": "assistant.turn_end"}]}
            case "override_model":
                return self._some(0.4, tokenizer="", context_window=self._limit(), max_input_tokens=self._limit())
            case "count_like_anthropic":
                return {"model": model} | self._request("anthropic")
            case "count_like_openai":
                return {"model": model} | self._request("openai-responses")
            case "count_like_gemini" | "count_like_gemini_beta":
                request = self._request("gemini")
                return self._pick([request, {"generateContentRequest": request}])
            case "count_like_litellm":
                return {"model": model} | self._pick([self._request(format), {"prompt": self._pick(TEXTS)}])
        raise NotImplementedError(f"add a body for {operation}")

    def _request(self, format):
        """Mostly a prefix of one history, so that anchors, refusals and stored edits apply."""
        if format not in self._histories or self._chance(0.03):
            self._histories[format] = *odd_prompts.history(self._random, format), self._settings(format)
        field, messages, settings = self._histories[format]
        settings = self._settings(format) if self._chance(0.3) else settings
        return {field: messages[: self._random.randint(0, len(messages))], **settings}

    def _settings(self, format):
        return odd_prompts.settings(self._random, format)

    def _subject(self, format):
        request = self._request(format)
        message = self._pick(self._histories[format][1])
        others = [request, {"message": message}, {"text": self._pick(TEXTS)}]
        return self._pick([{"request": request}, {"request": request, "format": format}, *others])

    def _reported(self, format):
        """A subject, and a size that the learner may believe. Now and then the gateway drifts."""
        if self._chance(0.01):
            self._gain = self._pick([1, 1, 0.4, 3, 50])
        subject = self._subject(format)
        raw = len(json.dumps(subject)) // 3
        return {"raw": self._size(raw)} if self._chance(0.2) else subject, self._size(int(raw * self._gain))

    def _usage(self, size):
        read, output = self._size(size) if self._chance(0.5) else 0, self._size(50)
        anthropic = {"input_tokens": size, "cache_read_input_tokens": read, "cache_creation_input_tokens": read}
        usage = self._pick(
            [
                {"prompt_tokens": size, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": read}},
                {**anthropic, "output_tokens": output, "server_tool_use": {"web_search_requests": 0}},
                {"input_tokens": size, "iterations": [{"type": "message", **anthropic}, anthropic]},
                {"promptTokenCount": size, "cachedContentTokenCount": read, "thoughtsTokenCount": output},
                {"tokensIn": size, "tokensOut": output, "cacheReads": read, "cacheWrites": read},
                {"usage": {"inputTokens": size}, "providerMetadata": {"anthropic": anthropic}, "steps": [anthropic]},
                {"inputTokens": {"total": size, "cacheRead": read}, "outputTokens": {"total": output}},
                {"inputTokens": size, "cachedInputTokens": read, "requests": self._size(1)},
                {"prompt_eval_count": size, "eval_count": output},
            ]
        )
        stream = f"data: {json.dumps(self._damaged({'usage': usage}))}\n\ndata: [DONE]"
        return self._pick([usage, usage, {"usage": usage}, [{"message": {"usage": usage}}, {"usage": usage}], stream])

    def _error(self, size):
        limit, output = self._limit(), self._size(4096)
        numbers = [self._pick(NUMBERS) if self._chance(0.1) else each for each in (size, limit, output, size + output)]
        message = self._pick(_OVERFLOWS).format(*numbers)
        body = {"error": {"message": message, "code": "context_length_exceeded", "status": 400}}
        counted = {"error": {"type": "exceed_context_size_error", "n_prompt_tokens": numbers[0], "n_ctx": numbers[1]}}
        quoted = f"Error code: 400 - {self._pick([json.dumps, repr])(self._damaged(body))}"
        return self._pick([message, message, body, counted, quoted])

    def _policy(self):
        usages = self._some(0.6, usage=self._usage(self._size(150_000)), previous_usage=self._usage(self._size(900)))
        limits = self._some(0.5, max_prompt_tokens=self._limit(), context_window=self._limit())
        return {"policy": self._pick(["auto", "copilot", "cline"])} | usages | limits

    def _size(self, usual):
        return self._pick([0, 1, 2, 10**6, 10**9, 2**31 - 1]) if self._chance(0.15) else usual

    def _limit(self):
        return self._pick([1, 2, 300, 2000, 8192, 128_000, 10**9])

    def _moment(self):
        return self._pick([0, 0.5, 1e15, self._random.randrange(2 * 10**12)])

    def _damaged(self, value):
        if self._chance(0.1) and value:
            return {**value, self._pick(list(value)): odd_value(self._random, self._donors)}
        return damaged(self._random, value, self._donors)

    def _some(self, share, **fields):
        return {name: value for name, value in fields.items() if self._chance(share)}

    def _chance(self, share):
        return self._random.random() < share
