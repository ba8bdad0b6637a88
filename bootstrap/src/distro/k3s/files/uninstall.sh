#!/bin/sh
# Removes k3s and all its data, local volumes included. The cluster is not told: for that, run
# `nodeseed node leave` first. Written by nodeseed.
set -eu
bin=$(dirname "$0")
data='@DATA_DIR@'

nodeseed node reset --yes

for name in kubectl crictl ctr; do
	[ "$(readlink "$bin/$name")" != "@PROGRAM@" ] || rm "$bin/$name"
done
rm -rf "$data/agent" "$data/data" "$data/server" "$data/storage" /etc/rancher/k3s
rm -f "/etc/systemd/system/@SERVICE@.service" "/etc/init.d/@SERVICE@" "/etc/logrotate.d/@SERVICE@"
[ ! -d /run/systemd/system ] || systemctl daemon-reload
rm -f "$bin/k3s" "$bin/k3s-killall.sh" "$0"
