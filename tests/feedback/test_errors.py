"""The wordings follow providers' messages, with invented numbers. The expected values are model-labelled."""

# ruff: noqa: E501

import json

import pytest

from tokensvc.feedback import ErrorReading, read_error

# wording, input, limit, reserved output
OVERFLOWS = [
    ("Input content length exceeds threshold.", None, None, None),
    ("This model's maximum prompt length is 131072 but the request contains 150123 tokens.", 150123, 131072, None),
    ("The prompt is too long: 140200, model maximum context length: 131071", 140200, 131071, None),
    ("Requested input length 9100 exceeds maximum input length 8191", 9100, 8191, None),
    ("Requested tokens (5300) exceed context window of 4096", 5300, 4096, None),
    ("The input (40100 tokens) is longer than the model's context length (32768 tokens).", 40100, 32768, None),
    ("Input length (40100 tokens) exceeds the maximum allowed length (32762 tokens). Use a shorter input", 40100, 32762, None),
    ("Input length 131393 exceeds the maximum allowed input length of 131,040 tokens.", 131393, 131040, None),
    ("number of input tokens (204100) has exceeded max_prompt_tokens (202752) limit.", 204100, 202752, None),
    ("length of prompt_tokens (40100) must be less than max_seq_len (32768).", 40100, 32768, None),
    ("Invalid input argument for Model 'meta-llama/llama-2-70b-chat': the number of input tokens 4200 cannot exceed the total tokens limit 4096 for this model", 4200, 4096, None),
    ("Token sequence length is longer than the specified maximum sequence length for this model (1400 > 512).", 1400, 512, None),
    ("input tokens (5100) plus prefix length (0) must be < 4096", 5100, 4096, None),
    ("too many tokens: total number of tokens in the prompt cannot exceed 4081 - received 4300. Try using a shorter prompt", 4300, 4081, None),
    ("too many tokens: total number of tokens (prompt and prediction) cannot exceed 2048 - received 6400. Try a smaller max_tokens value.", None, 2048, None),
    ("too many tokens: size limit exceeded by 1200 tokens. Try using shorter or fewer inputs. The limit for this model is 128000 tokens.", 129200, 128000, None),
    ("5021: The estimated number of input and maximum output tokens (42000) exceeded this model context window limit (32000).", None, 32000, None),
    ("Requested token count exceeds the model's maximum context length of 131072 tokens. You requested a total of 140000 tokens: 120000 tokens from the input messages and 20000 tokens for the completion.", 120000, 131072, 20000),
    ("Requested generation length 1 is not possible! The provided prompt is 9000 tokens long, so generating 1 tokens requires a sequence length of 9001, but the maximum supported sequence length is just 8192!", 9000, 8192, 1),
    ("The maximum context length of DeepSeek-R1 is 16384 tokens. However, answering your request will take 17000 tokens. Please reduce the length of the messages or the specified max_completion_tokens value.", None, 16384, None),
    ("This model's maximum context length is 8192 tokens. However, you requested 9100 tokens in the messages, Please reduce the length of the messages.", 9100, 8192, None),
    ("This model's maximum context length is 8192 tokens, however you requested 9100 tokens (9100 in your prompt; 0 for the completion).", 9100, 8192, 0),
    ("maximum context length is 4096 tokens. However, you requested 4104tokens (3104 in the messages, 1000 in the completion).", 3104, 4096, 1000),
    ("maximum context length is 8192 tokens. However, you requested about 9000 tokens (4000 of text input, 4000 of image input, 500 of tool input, 500 in the output).", 8500, 8192, 500),
    ("The decoder prompt (length 5100) is longer than the maximum model length of 4096. Make sure that `max_model_len` is no smaller than the number of text tokens.", 5100, 4096, None),
    ("Input prompt (5100 tokens) is too long and exceeds limit of 4096", 5100, 4096, None),
    ("Prompt length of 5100 is longer than the maximum model length of 4096.", 5100, 4096, None),
    ("The sum of prompt length (9000.0), query length (0) should not exceed max_num_tokens (8192)", 9000, 8192, None),
    ("prompt token count (130000) cannot exceed 128000. Please reduce the length of the prompt.", 130000, 128000, None),
    ("prompt token count (7000) + max_tokens (2000) cannot exceed 8192", 7000, 8192, 2000),
    ("Messages have 130100 tokens, which exceeds the max limit of 127072 tokens.", 130100, 127072, None),
    ("max tokens of 200000 exceeded", None, 200000, None),
    ("invalid params, context window exceeds limit (2013)", None, None, None),
    ("Total tokens of image and text exceed max message tokens. Request id: 0217400001", None, None, None),
    ("tokens in request more than max tokens allowed", None, None, None),
    ("Input Tokens Exceeded: Number of input tokens exceeds maximum length. Please update the input to try again.", None, None, None),
    ("Your request exceeded model token limit: 131072 (requested: 150000)", None, 131072, None),
    ("Unable to submit request because it has 40100 input tokens but the model supports up to 32768.", 40100, 32768, None),
    ("The input token count (70100) plus the max output tokens (8192) exceeds the limit (65536)", 70100, 65536, 8192),
    ("Requested 320000 tokens, max 300000 tokens per request", None, 300000, None),
    ("Prompt is too long (maximum 128k tokens)", None, 128000, None),
    ("context_length_exceeded: 144000 tokens > 128000 max", 144000, 128000, None),
    ("Input is too long. Max Input Tokens is 8192, but got 9100.", 9100, 8192, None),
    ("Token limit exceeded: 9100 / 8192", 9100, 8192, None),
    ("Reached context length of 4096 tokens with model (arch: llama) that does not support mid-generation context overflow", None, 4096, None),
    ("Codex ran out of room in the model's context window. Start a new thread.", None, None, None),
    ("model_context_window_exceeded", None, None, None),
    ("Message exceeds token limit.", None, None, None),
    ("Prompt too large for this model", None, None, None),
    ("Prompt tokens (9100) exceeds context size (8192)", 9100, 8192, None),
    ("input length exceeds maximum context length of 2048", None, 2048, None),
    ("Range of prompt length should be [1, 30720]", None, 30720, None),
    ("the max input length is 6000 tokens, but your input is 7100 tokens", 7100, 6000, None),
    ("max_tokens: 8192 > context_window: 128000 - input_tokens: 126000 = available_tokens: 2000", 126000, 128000, 8192),
    ("Input token exceed the limit (request id: 20260914100012933380014c955d568H)", None, None, None),
    ("This model supports at most 100000 input tokens.", None, 100000, None),
    ("max input tokens must be less than or equal to 8000", None, 8000, None),
    ("inputs must have less than 4096 input tokens. Given: 5000", 5000, 4096, None),
    ("context_length_exceeded: 205000 > 200000", 205000, 200000, None),
    ("The request is too large for the model's configured input limit", None, None, None),
    ("This prompt is longer than the free tier allows for a single request.", None, None, None),
    ("Model context window is 128k tokens, you requested 256k tokens", None, 128000, None),
    ("max_total_tokens (40000) must be less than or equal to max_seq_len (32768)", None, 32768, None),
    ("Input tokens + max_tokens must be <= 8192, got 9000", None, 8192, None),
    ("Prompt length + max_tokens (7000 + 2000) exceeds the maximum of 8192", 7000, 8192, 2000),
    ("prompt (7000 tokens) + max_new_tokens (2000) > 8192", 7000, 8192, 2000),
    ("The prompt size exceeds the context window size and cannot be processed.", None, None, None),
    ("Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)", 9000, 4096, None),
    ("input (9000 tokens) is larger than the max context size (4096 tokens). skipping", 9000, 4096, None),
    ("Context size has been exceeded.", None, None, None),
    ("Your input is 9,100 tokens, which is over the 8,192 token limit.", 9100, 8192, None),
    ("Input length 700 exceeds maximum allowed token size 512", 700, 512, None),
    ("prompt is too long: 400 tokens > 256 maximum", 400, 256, None),
    ("Request size exceeds model context window", None, None, None),
    ("This model's maximum context length is 131072 tokens. However, you requested 140000 tokens (140000 in the input for embedding generation).", 140000, 131072, None),
    ("Request exceeds the context window: estimated 140000 input tokens (limit: 131072, max_tokens: 4096)", 140000, 131072, 4096),
    ("Prompt has 9000 tokens which exceeds the maximum of 8192 by 808", 9000, 8192, None),
    ("max_tokens=32000 is too large: the prompt has 120000 tokens and the context length is 131072", 120000, 131072, 32000),
    ("The total number of tokens (input: 120000, output: 16000) exceeds the model limit of 131072", 120000, 131072, 16000),
    ("Total token count of 140000 (120000 input + 20000 output) exceeds 131072", 120000, 131072, 20000),
    ("Prompt tokens too long", None, None, None),
    ("Input length of input_ids is 2100, but `max_length` is set to 2048", 2100, 2048, None),
    ("Requested 115000 to generate tokens, following a prompt of length 40100, which exceeds the max limit of 128000 tokens.", 40100, 128000, 115000),
    ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 16384", None, 16384, None),
    ("prompt tokens + max_tokens exceeds the model specification", None, None, None),
    ("prompt is too long: 250000 tokens > 200000 max_tokens window", 250000, 200000, None),
    ("prompt is too long: 60 tokens > 50 maximum", 60, 50, None),
    ("prompt is too long: 500 tokens > 400 maximum", 500, 400, None),
    ("input length and `max_tokens` exceed context limit: 400 + 200 > 500", 400, 500, 200),
    ("The input token count (504) exceeds the maximum number of tokens allowed (500).", 504, 500, None),
    ("prompt token count of 2013 exceeds the limit of 400", 2013, 400, None),
    ("Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 290000 tokens.", 290000, 272000, None),
    ("maximum context length is 400 tokens and your request has 500 input tokens (too many)", 500, 400, None),
    ("PromptTooLongError", None, None, None),
    ("context_length_exceeded: maxInputTokens=8192, inputTokens=9000", 9000, 8192, None),
    ("Max context length exceeded: 140000 tokens requested, 131072 allowed", None, 131072, None),
    ("Context size (140000 tokens) exceeds maximum allowed (131072 tokens)", 140000, 131072, None),
    ("This model can only handle 8192 tokens, but you sent 9000.", 9000, 8192, None),
    ("Input is too long for requested model. (Status Code: 400, Request ID: 12ab-34cd) (SDK Attempt Count: 1)", None, None, None),
    ("input (9000 tokens) is too large to process. increase the physical batch size (current batch size: 512)", 9000, None, None),
    ("Total tokens (10000) = prompt tokens (9000) + completion tokens (1000) exceeds limit 8192", 9000, 8192, 1000),
    ("Prompt 超长", None, None, None),
    ("输入长度超过最大限制，最大支持8192个token，当前输入9100个token", 9100, 8192, None),
    ("上下文超出模型限制。请清除部分对话历史后重试。", None, None, None),
    ("请先压缩上下文，然后再试", None, None, None),
    ("请将上下文压缩后重新发送", None, None, None),
    ("請壓縮上下文後再試一次", None, None, None),
    ("上下文已满，请开始新会话", None, None, None),
    ("请清理对话历史后再发送", None, None, None),
    ("请精简输入内容后重试", None, None, None),
    ("Please compress the context and try again.", None, None, None),
    ("Try compacting your conversation.", None, None, None),
    ("Please compact and retry", None, None, None),
    ("Compress your prompt, then send it again", None, None, None),
    ("Run /compact to continue.", None, None, None),
    ("Summarize older messages before you retry.", None, None, None),
    ("Please reduce the size of your chat history", None, None, None),
    ("Context compaction required", None, None, None),
    ("Request of 900 KB exceeds the model's context window", None, None, None),
    ("Input of 2 MB is too long: 530000 tokens > 200000 maximum", 530000, 200000, None),
    ("Invalid 'messages': prompt is too long: 9000 tokens > 8192 maximum (set on_context_overflow to trim)", 9000, 8192, None),
    ("InvalidParameter: context_length_exceeded", None, None, None),
    ("The prompt exceeds the context window, and truncate_prompt is not supported", None, None, None),
]  # fmt: skip

NEAR_MISSES = [
    ("rate_limit", "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40100."),
    ("rate_limit", "request reached organization TPD rate limit, current: 1506000, limit: 1500000"),
    ("rate_limit", "Tokens per minute limit exceeded - too many tokens processed."),
    ("rate_limit", "ThrottlingException: Too many tokens, please wait before trying again."),
    ("rate_limit", "Rate limit of 40000 per 60s exceeded for UserByModelByMinuteTokens. Please wait 20 seconds."),
    ("rate_limit", "REQUEST_LIMIT_EXCEEDED: Exceeded workspace input tokens per minute rate limit"),
    ("rate_limit", "Allocated quota exceeded, please increase your quota limit. Throttling.AllocationQuota"),
    ("rate_limit", "Resource has been exhausted (e.g. check quota)."),
    ("rate_limit", "您当前使用该API的并发数过高，请降低并发"),
    ("output_limit", "max_tokens (10000) cannot exceed 8192. Please reduce the length of max output tokens generated."),
    ("output_limit", "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model"),
    ("output_limit", "too many tokens: max tokens must be less than or equal to 4096, the maximum output for this model - received 8192."),
    ("output_limit", "The maximum tokens you requested exceeds the model limit of 4096. Try again with a maximum tokens value that is lower than 4096."),
    ("output_limit", "Range of max_tokens should be [1, 8192]"),
    ("output_limit", "Malformed input request: #/max_gen_len: 9000 is not less or equal to 8192, please reformat your input and try again."),
    ("output_limit", "Input validation error: `max_new_tokens` must be <= 1024. Given: 4000"),
    ("output_limit", "Requests with max_tokens > 4096 must have stream=true"),
    ("output_limit", "Invalid 'max_output_tokens': integer above maximum value. Expected a value <= 32768, but got 64000 instead."),
    ("output_limit", "max_tokens参数非法：限制数值范围[1,4095]"),
    ("payload_too_large", "Request payload size exceeds the limit: 20971520 bytes."),
    ("payload_too_large", "Input exceeds maximum input length of 1048576 characters."),
    ("payload_too_large", "Request Entity Too Large FUNCTION_PAYLOAD_TOO_LARGE"),
    ("payload_too_large", "too many total text bytes: 10400000 > 9000000"),
    ("payload_too_large", "grpc: received message larger than max (5000000 vs. 4194304)"),
    ("payload_too_large", "Request too large (max 32MB). Try with a smaller file."),
    ("payload_too_large", "Value at 'body' failed to satisfy constraint: Member must have length less than or equal to 25000000"),
    ("other", "This request requires more credits, or fewer max_tokens. You requested up to 32000 tokens, but can only afford 900."),
    ("other", "Invalid 'n': integer above maximum value. Expected a value <= 1, but got 5 instead."),
    ("other", "Invalid 'max_tokens': integer below minimum value. Expected a value >= 1, but got 0 instead."),
    ("other", "Could not finish the message because max_tokens or model output limit was reached. Try a higher max_tokens."),
    ("other", "thinking.budget_tokens: Input should be greater than or equal to 1024"),
    ("other", "You have reached your specified API usage limits. You will regain access on 2026-03-01 at 00:00 UTC."),
    ("other", "Image count 12 exceeds limit of 8 per request"),
    ("other", "Request timed out after 600000 ms: the input may be too long to process"),
    ("other", "Invalid 'tools[0].function.name': does not match pattern"),
    ("rate_limit", "Daily token limit exceeded: used 1000400 of 1000000 tokens"),
    ("rate_limit", "Too many tokens per day, please wait before trying again."),
    ("rate_limit", "Rate limit exceeded: this request's 150000 input tokens exceed your tier's limit of 30000"),
    ("output_limit", "max_tokens: 200000 exceeds the model's context window of 131072"),
    ("output_limit", "max_completion_tokens is too large: 40000. This model supports at most 32768 completion tokens."),
    ("output_limit", "The parameter `max_tokens` specified in the request are not valid: integer above maximum value, expected a value <= 16384, but got 32000 instead."),
    ("output_limit", "max_tokens: Input should be less than or equal to 8192"),
    ("payload_too_large", "Exceeded limit on max bytes to request body : 6291456"),
    ("payload_too_large", "Request size cannot exceed 4194304 bytes."),
    ("payload_too_large", "The request body is larger than the configured maximum"),
    ("rate_limit", "Number of request tokens has exceeded your per-model limit"),
    ("rate_limit", "input token limit exceeded for this minute"),
    ("output_limit", '{"message": "Param Incorrect", "param": "max_tokens is too large: 200000"}'),
    ("other", "402 Prompt tokens limit exceeded: 82000 > 38000"),
    ("other", "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 1024, but got 3 instead."),
    ("other", "Your credit balance is too low to access the API."),
    ("other", "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
    ("other", "`max_tokens` must be greater than `thinking.budget_tokens`."),
    ("other", "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length 140 instead."),
    ("other", "A maximum of 100 PDF pages may be provided."),
    ("other", "A maximum of 4 blocks with cache_control may be provided. Found 5."),
    ("other", "The cached content is of 900 tokens. The minimum token count to start caching is 4096."),
    ("other", "Cached content is too small. total_token_count=900, min_total_token_count=4096"),
    ("other", "Model context window too small (minimum is 16000 tokens)"),
    ("other", "context deadline exceeded (Client.Timeout exceeded while awaiting headers)"),
    ("other", "The long context beta is not yet available for this subscription."),
    ("other", "The access token has expired; token lifetime exceeded"),
    ("other", "model requires more system memory (12.5 GiB) than is available (8.1 GiB)"),
    ("other", "Invalid 'messages[3].tool_calls[0].id': does not match the pattern"),
    ("payload_too_large", "total message size 3100200 exceeds limit 2097152"),
    ("payload_too_large", "context_length_exceeded: request body exceeds the limit of 4194304 bytes"),
    ("payload_too_large", "Prompt is too long: 5000000 bytes > 4194304 bytes"),
    ("payload_too_large", "Context size exceeds the 8 MB limit. Please compress the context."),
    ("payload_too_large", "The conversation is over the 512KiB limit; run /compact"),
    ("payload_too_large", "Content-Length 9100200 exceeds the maximum of 8388608"),
    ("payload_too_large", "Request content length exceeded the gateway's maximum"),
    ("payload_too_large", "request exceeds maxRequestBodyBytes"),
    ("payload_too_large", "Request body exceeds the proxy's limit"),
    ("payload_too_large", "请求体超过 10MB 限制，请压缩上下文"),
    ("payload_too_large", "The image is too large, please compress it"),
    ("rate_limit", "Rate limit reached. Reduce the context or wait."),
    ("other", "Failed to compact the conversation: upstream unavailable"),
    ("other", "上下文压缩失败，请稍后重试"),
    ("other", "Invalid session. Please clear your session and log in again"),
    ("other", "Please clear the prompt cache"),
    ("other", "'max_context_length' is not a valid parameter"),
    ("other", "Bad value for on_context_length_exceeded"),
    ("other", "on_context_length_exceeded cannot be used with stream"),
    ("other", "Parameter 'truncate_on_context_overflow' requires a beta header"),
    ("payload_too_large", "context_length_exceeded: the request is 9437184 bytes, limit is 8388608"),
    ("other", "Could not decompress the gzip stream"),
    ("other", "POST /v1/responses/compact returned 404"),
    ("other", "Unknown value 'drop' for option 'on_context_window_exceeded'"),
    ("other", "Unrecognized request argument supplied: context_length_exceeded_behavior"),
    ("other", "Invalid 'contextOverflowPolicy': expected one of stopAtLimit, rollingWindow"),
    ("other", "if_prompt_too_long must be a boolean"),
    ("other", "context-overflow-mode is not supported for this model"),
    ("other", "Extra inputs are not permitted, field: 'context_length_exceeded_behavior'"),
    ("other", "Unsupported parameter: compress_context"),
    ("other", '{"detail": [{"loc": ["body", "context_overflow"], "msg": "Field required"}]}'),
]  # fmt: skip


def test_a_gateways_overflow_code_counts_beside_a_complaint_about_a_field():
    error = {"message": "Invalid value for 'input'.", "code": "context_length_exceeded"}
    assert read_error(error).kind == "context_overflow"


def body(message):
    return {"error": {"message": message, "type": "invalid_request_error", "code": 400}}


WRAPPERS = {
    "status first": lambda message: f"400 {message}",
    "stack frame": lambda message: f"Error at createMessage (/app/chat.js:120:33): {message}",
    "traceback": lambda message: f'{message}\n  File "/app/main.py", line 640, in send\n    post(messages, max_tokens)',
    "text": lambda message: message,
    "object": body,
    "python repr": lambda message: f"openai.BadRequestError: Error code: 400 - {body(message)!r}",
    "json in json": lambda message: json.dumps({"error": {"metadata": {"raw": json.dumps(body(message))}}}),
    "event": lambda message: f"event: error\ndata: {json.dumps(body(message))}\n\n",
    "cut off": lambda message: "Request Failed: 400 " + json.dumps(body(message))[:-8],
    "quoted twice": lambda message: f"APIError: {message} Original exception: {message}",
    "with the request": lambda message: (
        body(message)
        | {"request": {"messages": ["prompt is too long: 7777 tokens"]}, "headers": {"x-ratelimit-limit-tokens": 9999}}
    ),
}


@pytest.mark.parametrize(("wording", "size", "limit", "output"), OVERFLOWS)
def test_overflows_are_read_in_any_wrapping(wording, size, limit, output):
    for name, wrap in WRAPPERS.items():
        reading = read_error(wrap(wording))
        found = (reading.kind, reading.input_tokens, reading.limit, reading.output_tokens)
        assert found == ("context_overflow", size, limit, output), name


@pytest.mark.parametrize(("kind", "wording"), NEAR_MISSES)
def test_near_misses_give_no_numbers(kind, wording):
    for name, wrap in WRAPPERS.items():
        assert read_error(wrap(wording)) == ErrorReading(kind), name


@pytest.mark.parametrize(
    ("wording", "is_lower_bound"),
    [
        ("maximum context length is 8192 tokens, and your prompt contains at least 8193 input tokens", True),
        ("You passed 7193 input tokens and requested 1000 output tokens. The context length is only 8192 tokens", True),
        (
            "You passed 7500 input tokens and requested 1000 output tokens. The context length is only 8192 tokens",
            False,
        ),
        ("The prompt is greater than the context length (n_keep: 9000>= n_ctx: 8192)", True),
        ("prompt is too long: 8193 tokens > 8192 maximum", False),
    ],
)
def test_lower_bounds(wording, is_lower_bound):
    reading = read_error(wording)
    assert (reading.limit, reading.input_is_lower_bound) == (8192, is_lower_bound)


@pytest.mark.parametrize(
    ("wording", "is_window"),
    [
        ("input length and `max_tokens` exceed context limit: 8000 + 1000 > 8192", True),
        ("Your request exceeded model token limit: 8192 (requested: 9000)", True),
        ("prompt token count of 9000 exceeds the limit of 8192", False),
    ],
)
def test_a_limit_is_a_window_when_output_counts_against_it(wording, is_window):
    assert read_error(wording).limit_includes_output is is_window


@pytest.mark.parametrize(("status", "kind"), [(413, "payload_too_large"), (429, "rate_limit"), (400, "other")])
def test_the_status_decides_only_when_the_words_do_not(status, kind):
    assert read_error("", status).kind == kind
    assert read_error("prompt is too long: 9000 tokens > 8192 maximum", status).kind == "context_overflow"


@pytest.mark.parametrize("filler", [" ", "9", "{'", '{"a":', "\\", "max ", "1,000 ", "prompt ", "&#1", "\ud800"])
def test_a_message_is_found_before_a_megabyte_of_noise(filler):
    reading = read_error("prompt is too long: 9000 tokens > 8192 maximum. " + filler * (1_000_000 // len(filler)))
    assert (reading.kind, reading.input_tokens, reading.limit) == ("context_overflow", 9000, 8192)
