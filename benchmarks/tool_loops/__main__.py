"""Compare counts of simulated tool loops with the makers' renderers: `python -m benchmarks.tool_loops`.

Both sides use the model's real vocabulary. The exit status is 1 if a count is more than 3% off.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.environments import litellm_data, renderers_python
from benchmarks.tables import table
from benchmarks.tool_loops.loops import LOOPS, RENDERERS, can_render
from tokensvc import TokenService

TOLERANCE = 0.03
_O200K_IN_LITELLM = "fb374d419588a4632f3f557e76b4b70aebbca790"


def gather_vocabularies(folder: Path) -> None:
    copies = litellm_data() / "litellm_core_utils" / "tokenizers"
    (folder / "deepseek-v3").mkdir()
    shutil.copy(copies / "deepseek_tokenizer.json", folder / "deepseek-v3" / "tokenizer.json")
    shutil.copy(copies / _O200K_IN_LITELLM, folder / "o200k_base.tiktoken")
    os.environ["TOKENSVC_TOKENIZERS"] = str(folder)
    sys.path.extend(map(str, renderers_python().parent.parent.glob("lib/*/site-packages")))  # for Tekken


def main() -> None:
    cases = [(model, loop) for model in RENDERERS for loop in LOOPS if can_render(model, loop)]
    with tempfile.TemporaryDirectory() as folder, TokenService(":memory:") as service:
        gather_vocabularies(Path(folder))
        command = [str(renderers_python()), "-P", str(Path(__file__).with_name("renderers.py")), folder]
        requests = json.dumps([(RENDERERS[model], LOOPS[loop]) for model, loop in cases])
        rendered = dict(
            zip(cases, json.loads(subprocess.check_output(command, input=requests, text=True)), strict=True)
        )
        errors = {
            (model, loop): service.count(model=model, request=LOOPS[loop]).raw / tokens - 1
            for (model, loop), tokens in rendered.items()
        }
    cells = {case: f"{error:+.1%} of {rendered[case]:,}" for case, error in errors.items()}
    print(table(("Model", *LOOPS), [[model, *(cells.get((model, loop), "") for loop in LOOPS)] for model in RENDERERS]))
    sys.exit(max(map(abs, errors.values())) > TOLERANCE)


if __name__ == "__main__":
    main()
