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

install_packages() {
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  if ((${#missing[@]})); then
    step "installing ${missing[*]}"
    # One broken source is no reason to stop, if the others have the packages.
    apt-get -qq update || true
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends "${missing[@]}"
  fi
}

# Installs the lab's packages, and readies the kernel.
prepare_host() {
  install_packages build-essential ca-certificates curl debian-archive-keyring iproute2 kmod mmdebstrap nftables \
    procps systemd-container

  # Nodes may not load modules, and they all count against root's one inotify limit.
  modprobe --all --quiet overlay veth bridge br_netfilter nf_tables nf_conntrack || true
  (($(sysctl -n fs.inotify.max_user_instances) >= 1024)) || sysctl fs.inotify.max_user_instances=1024
}

# Each build has a process group of its own, so that all of it can be ended if the script fails.
builds=()
end_builds() {
  local build
  for build in "${builds[@]}"; do kill -- "-$build" 2>/dev/null || true; done
}
trap end_builds EXIT

in_background() {
  set -m
  "$@" </dev/null &
  set +m
  builds+=($!)
}

wait_for_builds() {
  while ((${#builds[@]})); do
    wait "${builds[0]}"
    builds=("${builds[@]:1}")
  done
}

# The static build takes only the processor time that is left over.
start_building_product() {
  [ -n "${NODESEED_LAB_BIN:-}" ] || in_background as_caller nice images/build-static
}

# The images mostly wait for downloads.
start_building_images() {
  as_caller cargo build --locked --workspace --bin nodeseed-lab
  in_background "$target/debug/nodeseed-lab" build
}

build_with_clippy() {
  { as_caller cargo fmt --version && as_caller cargo clippy --version; } || as_caller rustup component add rustfmt clippy
  export RUSTC_WORKSPACE_WRAPPER=$PWD/tests/compiler
}
