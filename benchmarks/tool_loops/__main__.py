"""Compare counts of simulated tool loops with the makers' renderers and templates: `python -m benchmarks.tool_loops`.

The exit status is 1 if a goal is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.environments import renderers_python
from benchmarks.tables import table
from benchmarks.tool_loops import chat_templates
from benchmarks.tool_loops.chat_templates import DISPUTED, TEMPLATES, Published
from benchmarks.tool_loops.coding import SESSIONS
from benchmarks.tool_loops.loops import LOOPS, RENDERERS, can_render
from benchmarks.tool_loops.vocabularies import gathered
from tokensvc import TokenService
from tokensvc.schemas.replies import Count
from tokensvc.tokenizing.vocabularies import known_vocabularies

_NO_VOCABULARY = "minimax"  # its templates are counted with its stand-in on both sides
WORST_WITH_OWN_VOCABULARY = 0.015
MEAN_WITH_STAND_IN, WORST_WITH_STAND_IN = 0.02, 0.05
# Recorded calls of gpt-oss are a little shorter than its renderer's, and recordings win.
WORST_OF_RENDERERS = 0.03

Case = tuple[str, str]  # a model and a loop
Request = dict[str, Any]


def template_cases(templates: dict[str, Published]) -> dict[Case, Request]:
    return {
        (model, name): loop if published.shows_tools else {"messages": loop["messages"]}
        for model, published in templates.items()
        for name, loop in (LOOPS | SESSIONS).items()
        if published.reasons or name != "Reasoning"
    }


def by_renderers(cases: dict[Case, Request]) -> dict[Case, int]:
    command = [str(renderers_python()), "-P", str(Path(__file__).with_name("renderers.py"))]
    requests = json.dumps([(RENDERERS[model], request) for (model, _), request in cases.items()])
    with tempfile.TemporaryDirectory() as folder:  # the renderers write files beside the vocabularies
        for each in gathered().iterdir():
            Path(folder, each.name).symlink_to(each)
        counts = json.loads(subprocess.check_output([*command, folder], input=requests, text=True))
    return dict(zip(cases, counts, strict=True))


def counted(cases: dict[Case, Request], vocabularies: Path) -> dict[Case, Count]:
    os.environ["TOKENSVC_TOKENIZERS"] = str(vocabularies)
    with TokenService(":memory:") as service:
        return {case: service.count(model=case[0], request=request) for case, request in cases.items()}


def main() -> None:
    published = template_cases(TEMPLATES)
    rendered = {(model, loop): LOOPS[loop] for model in RENDERERS for loop in LOOPS if can_render(model, loop)}
    disputed = {case: loop for case, loop in template_cases(DISPUTED).items() if case[1] in SESSIONS}
    cases = published | rendered | disputed
    extras = [known.package for known in known_vocabularies().values() if known.extra]
    sys.modules.update(dict.fromkeys(extras))  # type: ignore[arg-type]  # None makes a package look absent
    with tempfile.TemporaryDirectory() as empty:
        default = counted(cases, Path(empty))
    for package in set(extras):
        del sys.modules[package]
    sys.path.extend(map(str, renderers_python().parent.parent.glob("lib/*/site-packages")))  # for Tekken
    own = counted(cases, gathered())
    templates = TEMPLATES | DISPUTED
    truth = by_renderers(rendered)
    truth |= {case: chat_templates.count(templates[case[0]], loop) for case, loop in (published | disputed).items()}

    def errors(counts: dict[Case, Count], among: dict[Case, Request], model: str = "") -> list[float]:
        return [counts[case].raw / truth[case] - 1 for case in among if model in ("", case[0])]

    def row(model: str, among: dict[Case, Request]) -> list[str]:
        real, stand_in = errors(own, among, model), errors(default, among, model)
        if model.startswith(_NO_VOCABULARY):
            return [model, f"{max(real, key=abs):+z.1%}", "not measured", "not measured"]
        return [
            model,
            f"{max(real, key=abs):+z.1%}",
            f"{mean(map(abs, stand_in)):.1%}",
            f"{max(stand_in, key=abs):+.1%}",
        ]

    rows = [*(row(model, published) for model in TEMPLATES), *(row(model, rendered) for model in RENDERERS)]
    print(table(("Model", "Own vocabulary, worst", "Default install, mean", "Default install, worst"), rows))
    measured = {case: loop for case, loop in published.items() if not case[0].startswith(_NO_VOCABULARY)}
    stand_ins = list(map(abs, errors(default, measured)))
    short = [case for case in cases if min(default[case].tokens, own[case].tokens) < truth[case]]
    print(f"\nOver the templates, the default install has a mean error of {mean(stand_ins):.1%}.")
    print(f"The bound is too low in {len(short)} of {len(cases)} loops.", *short)
    sys.exit(
        max(map(abs, errors(own, published))) > WORST_WITH_OWN_VOCABULARY
        or max(map(abs, errors(own, rendered))) > WORST_OF_RENDERERS
        or mean(stand_ins) > MEAN_WITH_STAND_IN
        or max(stand_ins) > WORST_WITH_STAND_IN
        or bool(short)
    )


if __name__ == "__main__":
    main()
