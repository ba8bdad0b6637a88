# shellcheck shell=bash
# What tests/run and tests/demo share: making this machine fit for the lab. Sourced in the repository's root.

fail() { echo "${0##*/}: $*" >&2; exit 2; }
step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS"; }

[ "$(id -u)" = 0 ] || fail "the lab needs root; run: sudo $0"
[ "$(uname -m)" = x86_64 ] || fail "the lab runs on x86-64 only"

# Cargo runs as whoever called sudo: the toolchain is theirs, and so should be the files that it leaves.
caller=${SUDO_USER:-root}
caller_home=$(getent passwd "$caller" | cut -d: -f6)
as_caller() {
  setpriv --reuid="$caller" --regid="$(id -g "$caller")" --init-groups \
    env HOME="$caller_home" USER="$caller" PATH="${CARGO_HOME:-$caller_home/.cargo}/bin:$PATH" "$@"
}
as_caller cargo --version >/dev/null || fail "$caller has no cargo; install Rust from https://rustup.rs"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

# Installs the lab's packages and the ones given, and readies the kernel.
prepare_host() {
  local package missing=()
  for package in build-essential ca-certificates curl debian-archive-keyring iproute2 kmod mmdebstrap \
    nftables procps systemd-container "$@"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  if ((${#missing[@]})); then
    step "installing ${missing[*]}"
    # One broken source is no reason to stop, if the others have the packages.
    apt-get -qq update || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends "${missing[@]}"
  fi

  # Nodes may not load modules, and they all count against root's one inotify limit.
  modprobe --all --quiet overlay veth bridge br_netfilter nf_tables nf_conntrack || true
  (($(sysctl -n fs.inotify.max_user_instances) >= 1024)) || sysctl fs.inotify.max_user_instances=1024
}

# The images mostly wait for downloads, so they are built while the compiler works.
start_building_images() {
  as_caller cargo build --locked --package nodeseed-lab
  "$target/debug/nodeseed-lab" build &
  image_build=$!
  trap 'kill "$image_build" 2>/dev/null || true' EXIT
}

wait_for_images() {
  wait "$image_build"
  trap - EXIT
}

build_product() {
  [ -n "${NODESEED_LAB_BIN:-}" ] || as_caller images/build-static
}

# Static, because the nodes' glibc may be older than this machine's.
build_double() {
  [ -n "${NODESEED_LAB_K3S:-}" ] || as_caller cargo rustc --locked --package k3s-double --bin k3s-double -- -Ctarget-feature=+crt-static
}
