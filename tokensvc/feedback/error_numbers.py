"""Tell what each number in an error message stands for, by the words around it."""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    INPUT = auto()
    INPUT_PART = auto()
    """One of several figures that add up to the input: the messages, the tools, the images."""
    INPUT_FLOOR = auto()
    OUTPUT = auto()
    TOTAL = auto()
    """Input and reserved output together."""
    LIMIT = auto()
    EXCESS = auto()
    SIZE = auto()
    """Bytes or characters."""


class Quantity(NamedTuple):
    role: Role
    value: int


# Chinese has no spaces to read word by word, so its few recurring terms are put into English first.
_TRANSLATIONS = {
    "每分钟": "per minute",
    "频率|限流|速率|并发|过于频繁": "rate limit",
    "余额|欠费|额度": "credits",
    "上下文(?:长度|窗口)?": "context length",
    "压缩|壓縮|精简|缩短|缩减|减少|清理|清除|截断": "shorten",
    "(?:对话|聊天)?(?:历史|记录)|会话|對話": "history",
    "已满": "is full",
    "失败|失敗|无法|不支持": "failed",
    "请求体": "body",
    "最大(?:输出|生成)(?:长度)?": "max_tokens",
    "不能超过|不得超过|最多|最大|上限|限制": "limit",
    "超过|超過|超出|大于|超限": "exceeds",
    "超长|过长|過長|太长|过大|过多": "too long",
    "输入|提示词|消息|对话": "input",
    "输出": "output",
    "长度": "length",
    "当前|实际": "actual",
    "范围": "range",
    "字符": "characters",
    "字节": "bytes",
    "图片": "image",
    "令牌|词元": "tokens",
    "。": ". ",
}
_CHINESE = re.compile("|".join(f"({terms})" for terms in _TRANSLATIONS))
_ENGLISH = list(_TRANSLATIONS.values())

_OUTPUT_SETTING = re.compile(
    r"\bmax(?:_?tokens(?:_to_sample)?|_gen_len|(?:imum)?[ _]?(?:new|output|completion)[ _]?(?:tokens?|length))\b"
    r"|\b(?:n|num)_predict\b|\bmax(?:imum)? tokens(?= must| is too| value| you requested|\))"
)
_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_WORD_SEPARATOR = re.compile(r"(?<=[a-z])_(?=[a-z])|[`'\"*]")
_THOUSANDS = re.compile(r"(?<![\d,\[])\d{1,3}(?:,\d{3}){1,3}(?!\d)")


def normalize(statement: str) -> str:
    """Lower-case ASCII words, with every name of the output setting spelled `maxout`."""
    text = _CHINESE.sub(lambda term: f" {_ENGLISH[(term.lastindex or 1) - 1]} ", statement)
    text = _CAMEL_BOUNDARY.sub("_", unicodedata.normalize("NFKC", text)).lower().replace("≤", "<=").replace("≥", ">=")
    text = _OUTPUT_SETTING.sub("maxout", re.sub(r"['\u2019]s\b|[^\x00-\x7f]+", " ", text))
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _WORD_SEPARATOR.sub(" ", text))
    return " ".join(text.replace("\n", " ; ").split())


_NUMBER = re.compile(r"(?<![\w.\-/])(\d{1,10}(?:\.\d{1,3})?)(k|m|[kmg]i?b|tokens)?(?![\w/]|[.\-]\w)")
# HTTP statuses and MiniMax's codes, unless they stand in a sentence, and any number that opens a message as a label.
_CODE = re.compile(
    r"(?<! > )(?<![<>]= )(?<! of )(?<! is )(?<!has )(?<!contains )(?<!passed )(?<!requested )(?<!least )"
    r"(?<!allowed \()(?:200|40[0-48]|413|42[249]|50[0234]|529|1039|2013)\b"
    r"(?!\)? (?:tokens(?! in request)|\w+ tokens(?:$|[,.;)]| and)|in |for |of |exceed(?!ed)|> ?\d))"
    r"|(?:^|(?<=: ))\d+: "
)
_SCALE = {"k": 1_000, "m": 1_000_000}
_SIZE_UNIT = re.compile(r" ?(?:input |total )?(?:char|bytes?\b|[kmg]i?b\b|megabyte)")
_OTHER_UNIT = re.compile(
    r" ?(?:%|s\b|ms\b|sec|min|hour|times|px|pixel|pages?\b|items?\b|draft|validation|status|bad request|images\b"
    r"|messages\b|tools\b|words)"
)
_INPUT_NOUN = r"(?:prompts?|inputs?|messages?|functions?|tools?|text|images?|audio|files?|system|history)\b"
_OUTPUT_NOUN = r"(?:maxout|completion|output|response|generation|prediction|new)\b"

# What follows a number: "N in the messages", "N output tokens", "N maximum".
_SHARE = r" (?:tokens? )?(?:reserved )?(?:in|of|for|from) (?:the |your )?"
_FOLLOWED_BY = (
    (Role.OUTPUT, re.compile(rf"(?:{_SHARE}| (?:max |requested |reserved )?){_OUTPUT_NOUN}| to generate")),
    (Role.TOTAL, re.compile(r" tokens requested|\)? = (?:prompt|input)")),
    (Role.INPUT_PART, re.compile(_SHARE + _INPUT_NOUN)),
    (
        Role.LIMIT,
        re.compile(r"[ -](?:tokens? )?(?:max(?:imum)?|limit(?! is|:| of)|allowed(?!:)|context)\b(?! ?\w*[:=])"),
    ),
    (Role.INPUT, re.compile(r" (?:inputs?|prompt) tokens")),
)

# What precedes a number. The last cue of the sentence so far decides, and a limit takes in the nouns that it governs.
_GOVERNED = (
    r"(?: (?:the|of|for|on|this|model|allowed|allowable|supported|total|number|input|prompt|request|messages?|context"
    r"|sequence|seq|tokens?|length|len|size|count|window|limit)\b)*"
)
_CUES = re.compile(
    rf"""(?x)
    (?P<ignored>\b(?:code|status|http|error|id|port|line|retry|retries|attempts?|value(?==)|prefix\ length|index|version
        |batch\ size)\b(?=(?:\ count)?\W*$))
    |(?P<excess>\bby\b(?=\W*$))
    |(?P<floor>\bn\ keep\b|\bkeep\ the\ first\b)
    |(?P<total>\b{_INPUT_NOUN}(?:\ tokens?|\ length)?\ (?:and|plus|\+)\ (?:the\ )?(?:requested\ )?{_OUTPUT_NOUN}
        |\btotal\ of\b|\brequires\b|\bwill\ take\b|\brequested\b(?!\ tokens\ \(|\ model))
    |(?P<limit>(?:\b(?:max|maximum|maximal|limit|limited|allowed|allows|supports?|accepts?|handles?|capacity|n\ ctx
        |num\ ctx|up\ to|at\ most|(?:less|fewer)\ than|under
        |context\ (?:length|size|window))\b|<=?){_GOVERNED.replace(" ", "[ ]")})
    |(?P<over>(?:\b(?:exceed\w*|(?:greater|longer|larger|more)\ than|over)\b|>=?){_GOVERNED.replace(" ", "[ ]")})
    |(?P<output>\b{_OUTPUT_NOUN}|\bgenerating\b)
    |(?P<input>\b{_INPUT_NOUN}|(?<!bad\ )\brequest\b(?!\ id|\ error)|\bconversation\b|\btoken\ count\b
        |\brequested\ tokens\b|\btoo\ many\ tokens\b|\bnumber\ of\ tokens\b|\bsequence\ length\b|\btotal\ tokens\b)
    |(?P<actual>\b(?:got|given|actual|current|currently|received|found|provided|passed|sent|resulted|estimated|used
        |contains)\b(?:\ (?:context\ )?(?:length|size))?)
    """
)
_CUE_ROLES = {
    "excess": Role.EXCESS,
    "floor": Role.INPUT_FLOOR,
    "total": Role.TOTAL,
    "limit": Role.LIMIT,
    "over": Role.LIMIT,
    "output": Role.OUTPUT,
    "input": Role.INPUT,
    "actual": Role.INPUT,
}
_CUE_REACH = 70
_SENTENCE_END = re.compile(r"[.!;] ")
_RANGE_START = re.compile(r"[\[(] ?[01] ?, ?|\b(?:between|from) [01] (?:and|to) ")
_SUM = re.compile(
    r"(?<![\w.])(\d{1,10})(?: input| prompt)?(?: tokens)? ?\+ ?(\d{1,10})\b"
    rf"(?!(?: in the| of)? {_INPUT_NOUN})(?: {_OUTPUT_NOUN})?(?: tokens)?"
)
_COMPARISON = re.compile(r"\)?(?: tokens?\)?)? ?>=? ?\(?\d")
_BREAKS_A_LIMIT = re.compile(r"(?: tokens)?\)? exceeds|\) must be")
_FRACTION = re.compile(r"(?<=\d{3}) ?/ ?(?=\d{3})")
_DIFFERENCE = re.compile(r"\(\d+ > \d+ - \d+\)")
INPUT_PLUS_OUTPUT = re.compile(rf"\b{_INPUT_NOUN}(?: tokens?| length)? (?:and|plus|\+) (?:\w+ ){{0,2}}{_OUTPUT_NOUN}")


def quantities(text: str) -> Iterator[Quantity]:
    """The numbers of a normalized statement that have a meaning here, in order."""
    text = _SUM.sub(r"got \1 in the input, \2 in the output", text)
    text = _RANGE_START.sub(" up to ", _DIFFERENCE.sub("", _FRACTION.sub(" > ", text)))
    # In "input plus output must be under L, got N", N is the two together.
    is_sum = INPUT_PLUS_OUTPUT.search(text) is not None
    start = 0
    for number in _NUMBER.finditer(text):
        if _CODE.match(text, number.start()):
            continue
        before = _SENTENCE_END.split(text[start : number.start()])[-1]
        after = text[number.end(1) if number[2] not in _SCALE else number.end() : number.end() + 60]
        start = number.end()
        value = float(number[1]) * _SCALE.get(number[2], 1)
        if _SIZE_UNIT.match(after):
            yield Quantity(Role.SIZE, int(value))
        elif value.is_integer() and not _OTHER_UNIT.match(after) and (role := _role(before, after, is_sum)):
            yield Quantity(role, int(value))


def _role(before: str, after: str, is_sum: bool) -> Role | None:
    cues = [cue for cue in _CUES.finditer(before) if len(before) - cue.end() <= _CUE_REACH]
    cue = cues[-1].lastgroup if cues else None
    if cue == "ignored" or "upper bound for" in before:
        return None
    preceded = _CUE_ROLES.get(cue or "")
    followed = next((role for role, pattern in _FOLLOWED_BY if pattern.match(after)), None)
    if followed in (Role.INPUT, Role.INPUT_PART) and preceded is Role.LIMIT and len(before) - cues[-1].end() < 10:
        return Role.LIMIT
    role = preceded if before.endswith("tokens > ") else followed or preceded
    if _COMPARISON.match(after) and role in (None, Role.LIMIT):
        role = Role.TOTAL if is_sum else Role.INPUT
    if role is Role.LIMIT and cue == "limit" and _BREAKS_A_LIMIT.match(after):
        role = Role.INPUT if cues[-1][0].startswith("context") else Role.TOTAL
    if role is None and after.startswith(" tokens"):
        role = Role.INPUT
    if role is Role.INPUT and cue == "actual" and not followed and is_sum:
        return Role.TOTAL
    if before.endswith("at least "):
        return Role.INPUT_FLOOR if role is Role.INPUT else None
    return role
