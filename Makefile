# Cargo always runs as you. Only apt and the lab run as root, through sudo.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=FABPROV_LAB_CACHE)

BUILD_PACKAGES := build-essential cmake libclang-dev pkg-config
LAB_PACKAGES := debian-archive-keyring e2fsprogs iproute2 mmdebstrap openssh-client qemu-system-x86 util-linux
LINT_PACKAGES := python3-venv shellcheck

# $(call install,PACKAGES) leaves apt alone when all of them are there.
install = @missing=$$(for package in $(1); do \
	  dpkg-query -W -f '$${db:Status-Status}\n' $$package 2>/dev/null | grep -qx installed || echo $$package; \
	done); \
	[ -z "$$missing" ] || { \
	  $(SUDO) apt-get update; \
	  $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $$missing; }

RUFF := target/ruff/bin/ruff
SHELL_SCRIPTS = $(shell git grep -lE '^(.!/.*[/ ](ba)?sh|. shellcheck shell=.*)$$' -- ':!*.rs' ':!*.md' ':!*.toml')

.NOTPARALLEL:
.PHONY: test demo lint lab build-packages lint-packages

test: build-packages lab
	FABPROV_LAB=required cargo test --locked --no-fail-fast \
	  --config 'target."cfg(unix)".runner = ["$(CURDIR)/tests/lab/cargo-runner"]'

demo: build-packages lab
	cargo build --locked --bins
	$(SUDO) tests/lab/demo/run "$${CARGO_TARGET_DIR:-target}/debug/fabprov"

lint: build-packages $(RUFF)
	@# Not `cargo fmt`, which misses the modules that macros declare.
	git ls-files -z '*.rs' | xargs -0 rustfmt --edition 2024 --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources $(SHELL_SCRIPTS)
	$(RUFF) check --no-cache
	$(RUFF) format --no-cache --check

lab:
	$(call install,$(LAB_PACKAGES))
	$(SUDO) tests/lab/build >/dev/null

build-packages:
	$(call install,$(BUILD_PACKAGES))

lint-packages:
	$(call install,$(LINT_PACKAGES))

$(RUFF): | lint-packages
	python3 -m venv target/ruff
	target/ruff/bin/pip install --quiet ruff==0.17.8
-include tests/kubernetes.mk
