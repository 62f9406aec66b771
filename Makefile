# Cargo always runs as you. Only apt and the lab run as root, through sudo.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=FABPROV_LAB_CACHE,FABPROV_LAB_KVM)

BUILD_PACKAGES := build-essential cmake libclang-dev pkg-config
LAB_PACKAGES := debian-archive-keyring e2fsprogs git iproute2 mmdebstrap mount openssh-client qemu-system-x86 util-linux
TOOL_PACKAGES := prometheus-node-exporter python3-junitparser python3-future python3-jsonschema python3-attr python3-pyrsistent \
  ibsim-utils libumad2sim0 opensm libopensm9 libosmcomp5 libosmvendor5 infiniband-diags libibumad3 libibmad5 libibnetdisc5 \
  lldpd libsnmp40 libsensors5 libpci3 libevent-2.1-7 libxml2 libicu72 libreadline8 libbsd0 libwrap0
LINT_PACKAGES := git python3-venv shellcheck

# $(call install,PACKAGES) leaves apt alone when all of them are there.
install = @missing=$$(for package in $(1); do \
	  dpkg-query -W -f '$${db:Status-Status}\n' $$package 2>/dev/null | grep -qx installed || echo $$package; \
	done); \
	[ -z "$$missing" ] || { \
	  $(SUDO) apt-get update; \
	  $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $$missing; }

BUILT = $(abspath $(or $(CARGO_TARGET_DIR),target))
LINTERS := target/linters/bin
PEERS := target/peers
TOOLS := target/tools/usr
RUNNER := --config 'target."cfg(unix)".runner = ["$(CURDIR)/tests/lab/cargo-runner"]'
SHELL_SCRIPTS = $(shell git grep -lE '^(.!/.*[/ ](ba)?sh|. shellcheck shell=.*)$$' -- ':!*.rs' ':!*.md' ':!*.toml')

.NOTPARALLEL:
.PHONY: test test-slow test-real test-real-build test-real-driver test-real-schedulers demo lint fmt kernels check-agent dist dist-programs release bench-gpu bench-rdma bench-fleet lab build-packages lint-packages

test: build-packages lab $(TOOLS)
	FABPROV_LAB=required cargo test --locked --workspace --no-fail-fast $(RUNNER)

test-slow: build-packages lab
	FABPROV_LAB=required cargo test --locked --workspace --test vms $(RUNNER) -- --ignored --skip schedulers

test-real: test-real-build test-real-driver test-real-schedulers

# It needs micromamba.
test-real-schedulers: build-packages lab
	$(SUDO) env PATH="$$PATH" tests/real/fetch-kubernetes >/dev/null
	FABPROV_LAB=required cargo test --locked --workspace --test vms $(RUNNER) -- --ignored --nocapture schedulers

test-real-driver: build-packages lab
	$(SUDO) tests/real/mirror-debian >/dev/null
	FABPROV_LAB=required cargo test --locked --workspace --test hosts $(RUNNER) -- --ignored --nocapture driver_real

# It needs micromamba and pip, and keeps 15 GB of downloads.
test-real-build: build-packages lab
	$(SUDO) env PATH="$$PATH" tests/real/fetch >/dev/null
	FABPROV_LAB=required cargo test --locked --workspace --test hosts $(RUNNER) -- --ignored --nocapture deepep_real

demo: build-packages lab
	cargo build --locked --bins
	$(SUDO) tests/lab/demo/run $(BUILT)/debug/fabprov

# Not `cargo fmt`, which misses the modules that macros declare.
RUSTFMT := git ls-files -z '*.rs' | xargs -0 rustfmt --edition 2024

lint: build-packages lint-packages $(LINTERS)/mypy
	$(RUSTFMT) --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources $(SHELL_SCRIPTS)
	$(LINTERS)/ruff check --no-cache
	$(LINTERS)/ruff format --no-cache --check
	$(LINTERS)/mypy --strict --ignore-missing-imports --cache-dir target/mypy benches kernels
	$(LINTERS)/python kernels/build.py --check

fmt: $(LINTERS)/mypy
	$(RUSTFMT)
	$(LINTERS)/ruff format --no-cache

kernels: $(LINTERS)/mypy
	$(LINTERS)/python kernels/build.py

check-agent: build-packages
	cargo build --locked --bins
	scripts/check-agent 2.35 $(BUILT)/debug/fabprov-agent

release: build-packages
	cargo build --locked --release --bins

dist-programs: build-packages
	cargo build --locked --profile dist --bins

dist: dist-programs
	scripts/dist $(BUILT)

# It needs an NVIDIA GPU, and PyTorch in python3.
bench-gpu: release
	python3 -B benches/gpu.py $(BUILT)/release/fabprov

bench-rdma: release lab
	$(SUDO) python3 -B benches/rdma.py $(BUILT)/release/fabprov

bench-fleet: release lab $(PEERS)/bin/pyinfra
	$(call install,time pdsh)
	$(SUDO) python3 -B benches/fleet.py $(BUILT)/release/fabprov $(abspath $(PEERS)) $(PARTS)

lab:
	$(call install,$(LAB_PACKAGES))
	$(SUDO) tests/lab/build >/dev/null

build-packages:
	$(call install,$(BUILD_PACKAGES))

lint-packages:
	$(call install,$(LINT_PACKAGES))

$(LINTERS)/mypy: | lint-packages
	python3 -m venv target/linters
	$(LINTERS)/pip install --quiet ruff==0.17.8 mypy==2.5.0

# Unpacked and not installed, which would start some of them as services.
$(TOOLS):
	mkdir -p target/tools
	cd target/tools && { apt-get -qq download $(TOOL_PACKAGES) || { $(SUDO) apt-get update && apt-get -qq download $(TOOL_PACKAGES); }; }
	cd target/tools && for deb in *.deb; do dpkg -x $$deb .; done

$(PEERS)/bin/pyinfra: | lint-packages
	python3 -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet ansible-core==2.19.15 mitogen==0.3.54 pyinfra==3.10.0

-include tests/kubernetes.mk
