# `make help` lists the tasks. Every change passes `make ci`, and every release also `make release-check`.

export KUBECAST_CACHE ?= $(HOME)/.cache/kubecast
export PATH := $(addsuffix :,$(KUBEBUILDER_ASSETS))$(KUBECAST_CACHE)/bin:$(PATH):/usr/sbin:/sbin
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
export KUBECAST_BIN = $(TARGET)/debug/kubecast

IMAGE ?= localhost/kubecast:$(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
PROFILE := dist
HOST_ARCH := $(patsubst aarch64,arm64,$(patsubst x86_64,amd64,$(shell uname -m)))
# The target triple, if ARCH asks for a cross build.
CROSS := $(if $(filter-out $(HOST_ARCH),$(ARCH)),$(if $(filter arm64,$(ARCH)),aarch64-unknown-linux-gnu,unsupported))
ARCHIVE := $(TARGET)/kubecast-image$(addprefix -,$(ARCH)).tar

RELEASED := da462bb
SERVERS := etcd kube-apiserver kubectl
NETWORK := curl ip nsenter openssl prlimit setpriv unshare
KERNELS := 5.10 6.1 6.12
LINTERS := cargo-deny shellcheck

XTASK := cargo run --quiet --locked --package xtask --features run --
# Tests start Cargo's programs, not jobs of this make.
CARGO_TEST := MAKEFLAGS= cargo test --locked --workspace

.PHONY: help demo dev ci lint lint-tools test test-tools test-rust test-chart build release-check device-test \
	released upgrade-test cluster-test arm64-test image binary chart snapshots protobuf ebpf soak bench fuzz

help: ## List the tasks
	@sed -n 's/^\([a-z0-9 -]*\):.*## /\1\t/p' Makefile | expand -t 15

demo dev: ## Show the firewall at work on a private cluster; dev leaves that running (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK)
	@cargo build --locked
	@scripts/demo.sh $@

# ---- Checks for every change

# With this, building is linting. `ci` passes it on to the tests, which then find everything built.
ci lint: export RUSTC_WORKSPACE_WRAPPER := $(CURDIR)/scripts/clippy.sh

ci: ## Run lint and test on one build, and download their tools meanwhile
	$(MAKE) --jobs 3 build lint-tools test-tools
	$(MAKE) lint
	$(MAKE) test

lint: lint-tools build ## Check formatting, lints, docs, links, dependencies, snapshots, scripts and the eBPF object
	cargo fmt --all --check
	shellcheck -x .ci/run $$(find scripts tests -name '*.sh')
	cargo deny --locked check --hide-inclusion-graph licenses bans sources
	$(XTASK) links
	$(XTASK) chart check $(KUBECAST_BIN)
	$(XTASK) api check
	$(XTASK) released
	scripts/ebpf.sh check

test: ## Run the tests on real servers and kernels (those on a kernel need root)
	$(MAKE) --jobs 2 build test-tools
	$(MAKE) --jobs 2 test-rust test-chart

build:
	MAKEFLAGS= cargo build --locked --workspace --all-targets

lint-tools:
	@scripts/setup.sh $(LINTERS)

test-tools:
	@scripts/setup.sh $(SERVERS) $(NETWORK) iptables nft tc helm jq promtool
	@scripts/setup-ovn.sh
	@for kernel in $(KERNELS); do scripts/vm.sh $$kernel || exit; done

# The tests mostly wait for their servers, so more run at once than there are cores.
test-rust:
	$(CARGO_TEST) --no-fail-fast -- --test-threads 4

test-chart:
	tests/cluster/chart.sh $(KUBECAST_BIN)

# ---- Checks for a release

# A test that cannot run here must fail, and not be skipped.
release-check: export CI := true
release-check: test-tools ## Test the release build, the installs, the image on a cluster, arm64 and every device (needs root and Go)
	scripts/ebpf.sh verify
	$(MAKE) device-test upgrade-test
	$(CARGO_TEST) --test e2e -- --ignored --test-threads 1 agent::heartbeat datapath::crowd ovn::agents
	go build -C benches/etcd -buildvcs=false -o $(TARGET)/bench/bin/etcd go.etcd.io/etcd/server/v3
	PATH=$(TARGET)/bench/bin:$$PATH $(CARGO_TEST) --lib --test runtime
	scripts/test-install.sh crates
	scripts/test-install.sh library
	scripts/test-install.sh git $(TARGET)/installed
	$(MAKE) cluster-test BINARY=$(TARGET)/installed/bin/kubecast
	test $$(stat -c %s $(ARCHIVE)) -lt 40000000
	$(MAKE) arm64-test

device-test: test-tools ## Test every hook and kind of device on Debian's kernels, under emulation (needs root)
	@scripts/setup.sh wg ovs-dpctl
	$(CARGO_TEST) --test e2e vm:: -- --ignored

released:
	mkdir -p $(TARGET)/released/source
	git archive $(RELEASED) | tar -C $(TARGET)/released/source -x
	cargo build --locked --manifest-path $(TARGET)/released/source/Cargo.toml --target-dir $(TARGET)/released

upgrade-test release-check: export KUBECAST_RELEASED := $(TARGET)/released/debug/kubecast
upgrade-test: test-tools released ## Upgrade a cluster that the last release has filled, and take it back (needs root)
	$(CARGO_TEST) --test e2e -- --ignored upgrade:: released

cluster-test: image ## Test the chart and the image on two real nodes; CASES=FILE... picks some cases (needs root)
	tests/cluster/run.sh $(ARCHIVE) $(CASES)

arm64-test: ## Have the arm64 image drop real packets on emulated kernels; PROFILE=dev builds much faster
	$(MAKE) image ARCH=arm64
	tests/arm64/run.sh $(TARGET)/kubecast-image-arm64.tar

# ---- What is built or generated

image: $(if $(BINARY),,binary) ## Build the image IMAGE into target/; ARCH=arm64 cross-compiles, BINARY=FILE packs that file
	scripts/image.sh $(or $(BINARY),$(TARGET)/$(CROSS)/$(PROFILE:dev=debug)/kubecast) $(IMAGE) $(ARCHIVE)

binary:
ifeq ($(CROSS),)
	cargo build --locked --profile $(PROFILE)
else ifeq ($(CROSS),unsupported)
	$(error ARCH must be arm64 or this machine's own, which is $(HOST_ARCH))
else
	@scripts/setup.sh aarch64-linux-gnu-gcc
	rustup --quiet target add $(CROSS)
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo build --locked --profile $(PROFILE) --target $(CROSS)
endif

# With the examples come the features that the tests' dependencies are built with.
chart: ## Regenerate the chart's CRDs and RBAC rules, and the record of its values
	cargo build --locked --workspace --bins --examples
	$(XTASK) chart write $(KUBECAST_BIN)

protobuf: ## Regenerate the schema of the built-in kinds' protobuf (needs Go)
	go run -C scripts/protobuf . >actors/src/core/protobuf/schema.txt

snapshots: chart ## Rewrite the records of the API, flags, CRDs, metrics, chart values and kernel layouts (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK)
	CI=true KUBECAST_WRITE_SNAPSHOTS=1 $(CARGO_TEST) --test e2e snapshots::
	$(XTASK) api write

ebpf: ## Rebuild the committed eBPF object
	scripts/ebpf.sh build

# ---- Long runs

soak: ## Inject faults for 20 minutes, or MINUTES, and check that nothing grows (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK)
	@scripts/setup-ovn.sh
	CI=true KUBECAST_SOAK_MINUTES=$(MINUTES) $(CARGO_TEST) --test e2e faults::soak -- --ignored --nocapture

bench: ## Measure everything beside its peers, or just ONLY=id (needs root and Go)
	@scripts/setup.sh kube-apiserver kubectl $(NETWORK) nft
	@scripts/setup-ovn.sh
	@scripts/bench.sh $(ONLY)

fuzz: ## Fuzz each parser for FUZZ_SECONDS, 120 by default; TARGETS=NAME... picks some
	scripts/fuzz.sh $(or $(FUZZ_SECONDS),120) $(TARGETS)
