"""Find the exchanges that steer the work. They look like any tool's output, but are the last that a plan gives up."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokensvc.checks.essentials import SKILL_TEXT, Essentials
from tokensvc.checks.history import History
from tokensvc.checks.reads import answered_calls, plain_name
from tokensvc.checks.results import Place, text_result_tool
from tokensvc.formats import Reasoning

# Tools' names, in lower case and without separators. A server's prefix may precede them.
_QUESTION_TOOL = re.compile(
    r"""(?x)
    .*ask(?:user|human)(?:questions?)?  # Claude Code, Qwen Code, Gemini CLI, Copilot CLI
    |.*ask(?:followup)?questions?       # Cline, Copilot Chat
    |.*requestuserinput                 # Codex
    |question                           # opencode
    |exitplanmode|planmoderespond|vscode(?:reviewplan|getconfirmation.*)  # the user's verdict on a plan or a step
    """
)
_SKILL_TOOL = re.compile(r"skills?|.*(?:activate|use|load|read|invoke)skill|.*skillsread")
# Codex and Copilot Chat load a skill by reading its file. A call that writes the file has longer arguments.
_SKILL_FILE, _MAX_READ_ARGUMENTS = "SKILL.md", 400


class Guidance(NamedTuple):
    """A place whose result is None stands for the message's own text."""

    answers: list[Place]  # the user's own words, which no tool can give again
    skills: list[Place]  # loaded for the current task
    earlier_skills: list[Place]
    messages: list[int]  # others that the current task needs


def guidance_in(history: History, essentials: Essentials) -> Guidance:
    answers, skills = [], []
    for place, name, arguments in _tool_uses(history):
        if _QUESTION_TOOL.fullmatch(name):
            answers.append(place)
        elif _SKILL_TOOL.fullmatch(name) or (_SKILL_FILE in arguments and len(arguments) <= _MAX_READ_ARGUMENTS):
            skills.append(place)
    skills += (
        (index, None)
        for index, message in enumerate(history.messages)
        if any(isinstance(part, str) and part.lstrip().startswith(SKILL_TEXT) for part in message.parts)
    )
    task = essentials.task
    start = min(task, default=0)
    return Guidance(
        sorted(answers, key=lambda place: place[0]),
        sorted((place for place in skills if place[0] >= start), key=lambda place: place[0]),
        [place for place in skills if place[0] < start],
        [*_opening_reasoning(history, start), *task],
    )


def _tool_uses(history: History) -> Iterator[tuple[Place, str, str]]:
    for place, call, _ in answered_calls(history):
        yield place, plain_name(call.name), call.arguments
    for index in range(len(history)):
        if name := text_result_tool(history, index):
            yield (index, None), plain_name(name), ""


def _opening_reasoning(history: History, start: int) -> list[int]:
    """A model that thinks once for a whole tool loop signs only its first reply, and the provider wants that back."""
    if history.format.reply_spans_messages:
        return []
    replies = [index for index in range(start, len(history)) if history.is_reply(index)]
    signed = [
        index
        for index in replies
        if any(isinstance(part, Reasoning) and part.encrypted for part in history.messages[index].parts)
    ]
    return signed if signed == replies[:1] else []
