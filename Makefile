TOOL := go run ./meshcon/e2e/internal/cmd/tool
TESTFLAGS ?=
# Vet has a target of its own. Within a test run it would analyse Kubernetes once more.
TEST = -vet=off -timeout 45m $(TESTFLAGS)
# go test, through gotestsum, which reports each package or test as it ends. GOTESTSUM_FORMAT picks another format.
GOTEST = @gotestsum="$$($(TOOL) -path gotestsum)/gotestsum" && \
	"$$gotestsum" --format $(or $(GOTESTSUM_FORMAT),$(1)) --format-hide-empty-pkg --
BENCHFLAGS ?=
SOAKFLAGS ?=

# Modules under tools/ that hold code of ours; the others only pin versions.
TOOL_MODULES = $(sort $(dir $(wildcard tools/*/*.go)))

.PHONY: build test test-unit test-e2e test-release test-node soak demo demo-shell bench bench-smoke vet lint generate image dist clean help
.NOTPARALLEL:

build: ## Build bin/meshcon and bin/meshcon-agent
	go build -o bin/ ./cmd/...

demo: ## Show a workload joining a throwaway cluster
	@go run ./meshcon/e2e/internal/cmd/demo

demo-shell: ## Run the demo, and leave a shell with kubectl in its cluster
	@go run ./meshcon/e2e/internal/cmd/demo -shell

test: test-unit test-e2e ## Run all tests, with the race detector

# The simulation runs again without the race detector, which leaves it time for only a few schedules.
test-unit: ## Run the tests that need no cluster
	$(call GOTEST,pkgname) -race $(TEST) $$(go list ./... | grep -v /meshcon/e2e)
	$(call GOTEST,pkgname) $(TEST) ./meshcon/gateway/internal/simulation -schedules 2000
	for m in $(TOOL_MODULES); do go -C $$m test $(TEST) ./... || exit; done

# All packages run at once, each with its own cluster, and the lab starts their tests as the machine has room.
# Go cannot tell that they run the built programs, so it must not reuse their results.
test-e2e: ## Run the end-to-end tests
	@$(TOOL) -install
	$(call GOTEST,testname) -race -p 16 -count 1 $(TEST) $$(go list ./meshcon/e2e/... | grep -vE '/e2e/(node|release|soak)')

test-release: ## Run the last release's programs against today's
	$(call GOTEST,testname) -race -count 1 $(TEST) ./meshcon/e2e/release

# The programs run from their images, which have no race detector. The test gets its own tools.
test-node: ## Run the images under a real kubelet; needs root
	go test -count 1 $(TEST) ./meshcon/e2e/node

soak: ## Run random faults under load; SOAKFLAGS='-for 10m -seed 7' (2 minutes by default)
	go test -race -vet=off -count 1 -timeout 0 -v ./meshcon/e2e/soak $(SOAKFLAGS)

bench: ## Measure speed and scale, beside HAProxy and OpenSSH
	@go run ./meshcon/e2e/internal/cmd/bench $(BENCHFLAGS)

# The race detector would change what is allocated.
bench-smoke: ## Check allocations, and that the benchmark runs
	go test -run Allocations ./pkg/...
	go run ./meshcon/e2e/internal/cmd/bench -smoke

vet: ## Run go vet
	for m in . $(TOOL_MODULES); do go -C $$m vet ./... || exit; done

# The cache holds findings by their files' paths, so each checkout needs its own.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache
lint: ## Run golangci-lint
	lint="$$($(TOOL) -path golangci-lint)/golangci-lint" && \
	for m in . $(TOOL_MODULES); do (cd $$m && "$$lint" run --allow-serial-runners ./...) || exit; done

# The CRDs come first, since the chart and the reference are made from them.
generate: ## Bring generated files up to date
	go generate ./pkg/apis/...
	path="$$($(TOOL) -path helm)" && PATH="$$path:$$PATH" go generate $$(go list ./... | grep -v /pkg/apis/)

RELEASE = go -C tools/release run . $@ -version '$(VERSION)' -platforms '$(PLATFORMS)'

image: ## Write OCI images to dist/images; REGISTRY=HOST/PATH pushes them (also TAG, PLATFORMS)
	$(RELEASE) -registry '$(REGISTRY)' -tag '$(TAG)'

dist: ## Write archives of both programs, and their checksums, to dist (also PLATFORMS)
	$(RELEASE)

clean: ## Remove what was built in the checkout
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
