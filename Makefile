UV := .tools/bin/uv
# Claude's tokenizer needs Python 3.12, so 3.11 is the last resort.
PYTHON = $(shell $(UV) python find --system --no-project '>=3.12' 2>/dev/null || command -v python3)

.PHONY: run test lint install

run: install
	.venv/bin/tokensvc serve $(ARGS)

test: install
	.venv/bin/pytest $(ARGS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

install: $(UV)
	$(UV) sync --quiet --locked --python $(PYTHON)

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
