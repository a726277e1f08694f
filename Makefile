UV := .tools/bin/uv
# Claude's tokenizer needs Python 3.12, so 3.11 is the last resort.
PYTHON = $(shell $(UV) python find --system --no-project '>=3.12' 2>/dev/null || command -v python3)
SYNC = $(UV) sync --quiet --locked --python $(PYTHON) $(addprefix --extra ,$(EXTRAS))
CLIENT := clients/typescript
NODE_MODULES := $(CLIENT)/node_modules/.package-lock.json
# Many tests wait for a server, so two cores keep three busy.
IN_PARALLEL := --numprocesses 3 --dist worksteal
EXTENSION := clients/vscode
EXTENSION_MODULES := $(EXTENSION)/node_modules/.package-lock.json

.PHONY: run test test-client test-python soak lint install client extension

# Only what running needs is installed, and nothing that `make install` added is removed.
run: $(UV)
	$(SYNC) --no-dev --inexact
	.venv/bin/tokensvc serve $(ARGS)

# ARGS picks Python tests, so with it the TypeScript ones are left out.
test: install $(NODE_MODULES)
	$(MAKE) --no-print-directory --jobs 2 test-python $(if $(ARGS),,test-client)

test-client:
	npm --prefix $(CLIENT) test

test-python:
	.venv/bin/pytest $(or $(ARGS),$(IN_PARALLEL))

# The slow tests that `make test` leaves out.
soak: install
	.venv/bin/pytest -m soak $(IN_PARALLEL)

lint: install $(NODE_MODULES) $(EXTENSION_MODULES)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	npm --prefix $(CLIENT) run lint
	npm --prefix $(EXTENSION) run lint
	$(CLIENT)/node_modules/.bin/biome check --error-on-warnings --config-path $(CLIENT) tokensvc/api/static/*.js

client: $(NODE_MODULES)
	npm --prefix $(CLIENT) run --silent build

# Gives clients/vscode/tokensvc.vsix.
extension: $(EXTENSION_MODULES)
	npm --prefix $(EXTENSION) run --silent package

# With the development tools. This also removes what is not asked for, so extras are named each time: EXTRAS="qwen postgres".
install: $(UV)
	$(SYNC)

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --include=dev --ignore-scripts --no-audit --no-fund

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
