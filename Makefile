export GOTOOLCHAIN := go1.27.3

# Paths stay relative here, so that a checkout in a folder with spaces works.
GO_BUILD := CGO_ENABLED=0 go build

.DEFAULT_GOAL := build
.PHONY: build run test test-all lint bench tools clean help gvisor guest gateway race

build: gvisor guest gateway ## Build bin/cellblock, and gVisor and the guest in libexec/cellblock

run: ## Install what is missing, build, and start a gateway on loopback (RUN_ARGS)
	@scripts/system-packages.sh compiler image
	@$(MAKE) --no-print-directory --silent build
	@scripts/serve.sh $(RUN_ARGS)

test: ## Install what the tests need and run them (GO_TEST_ARGS, PYTEST_ARGS)
	@scripts/test.sh

test-all: ## The same, with the slow soaks
	@scripts/test.sh --soak

lint: ## Check all Go and Python
	@scripts/lint.sh

bench: ## Measure Cellblock against its peers (BENCH_ARGS)
	@scripts/prepare.sh bench
	@scripts/with-env.sh bin/cellblock .tools/python/bin/python bench/run.py $(BENCH_ARGS)

tools: ## Install the test clients and linters in .tools
	@scripts/python-env.sh
	@scripts/golangci-lint.sh

clean: ## Remove what was built; keeps the tools and the image cache
	rm -rf bin libexec .tools/data .tools/bin/cellblock*

help: ## List these targets
	@awk -F ':.*## ' 'NF == 2 && /^[a-z]/ { printf "make %-9s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

gvisor:
	@scripts/build-gvisor.sh

guest:
	$(GO_BUILD) -o libexec/cellblock/cellblock-guest ./cmd/cellblock-guest

gateway:
	$(GO_BUILD) -o bin/cellblock ./cmd/cellblock

race:
	CGO_ENABLED=1 go build -race -o .tools/bin/cellblock-race ./cmd/cellblock
