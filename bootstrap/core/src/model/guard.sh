# shellcheck shell=sh disable=SC2317
# Written by nodeseed. Lets Kubernetes start only while this node's disks and data are in place.
refuse() { printf 'nodeseed: %s\n' "$1" >&2; exit 1; }
is_mounted() { cut -d ' ' -f 5 /proc/self/mountinfo | grep -qxF -- "$1"; }
has_data() { if [ -d "$1" ]; then ls -- "$1"/*.wal >/dev/null 2>&1; else [ -s "$1" ]; fi; }
[ ! -e /etc/nodeseed/block-pods.sh ] || /bin/sh /etc/nodeseed/block-pods.sh || exit
