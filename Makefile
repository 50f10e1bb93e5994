export GOTOOLCHAIN := go1.27.3

# Paths stay relative here, so that a checkout in a folder with spaces works.
GO_BUILD := CGO_ENABLED=0 go build
COMMIT := $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null)
STAMP := -ldflags '-X github.com/cellblock/cellblock/internal/version.Commit=$(or $(COMMIT),unknown)'

.DEFAULT_GOAL := build
.PHONY: build run install dist test test-all lint bench tools clean help gvisor guest gateway race

build: gvisor guest gateway ## Build bin/cellblock, and gVisor and the guest in libexec/cellblock

run: ## Install what is missing, build, and start a gateway on loopback (RUN_ARGS)
	@scripts/system-packages.sh compiler image
	@$(MAKE) --no-print-directory --silent build
	@bin/cellblock serve $(RUN_ARGS)

install: build ## Build, and install in PREFIX (/usr/local), beneath DESTDIR if that is set
	@scripts/install.sh

dist: build ## Build a tarball and a Debian package in dist/
	@scripts/dist.sh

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
	rm -rf bin libexec dist .tools/data .tools/bin/cellblock*

help: ## List these targets
	@awk -F ':.*## ' 'NF == 2 && /^[a-z]/ { printf "make %-9s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# A snapshot keeps the Sentry that took it, so a commit that leaves its code alone must not stamp it.
gvisor:
	@scripts/build-gvisor.sh
	$(GO_BUILD) -buildvcs=false -o libexec/cellblock/gvisor-bin/gvisor_sentry ./cmd/cellblock-sentry

guest:
	$(GO_BUILD) -o libexec/cellblock/cellblock-guest ./cmd/cellblock-guest

gateway:
	$(GO_BUILD) $(STAMP) -o bin/cellblock ./cmd/cellblock

race:
	CGO_ENABLED=1 go build -race $(STAMP) -o .tools/bin/cellblock-race ./cmd/cellblock
