export GOTOOLCHAIN := go1.27.3

TOOLS := $(CURDIR)/.tools
LIBEXEC := $(CURDIR)/libexec/cellblock

.DEFAULT_GOAL := build
.PHONY: build gvisor guest

build: gvisor guest ## Build bin/cellblock and libexec/cellblock
	CGO_ENABLED=0 go build -o bin/cellblock ./cmd/cellblock

gvisor: ## Build gVisor alone, if its version changed
	@scripts/build-gvisor.sh

guest:
	CGO_ENABLED=0 go build -o libexec/cellblock/cellblock-guest ./cmd/cellblock-guest
