#!/bin/sh
# Stops k3s and its pods, and undoes their mounts and networking. The data stays. Written by nodeseed.
[ "$(id -u)" = 0 ] || { echo "run $0 as root" >&2; exit 1; }

for service in k3s k3s-agent; do
	if [ -d /run/systemd/system ]; then
		# At a power-off, even a needless stop would wait for its turn.
		systemctl is-active "$service" | grep -qxE 'inactive|failed|unknown' || systemctl stop "$service"
	elif [ -x "/etc/init.d/$service" ]; then
		rc-service "$service" stop
	fi
done

family() {
	echo "$1"
	grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3 | while read -r child; do
		family "$child"
	done
}

# Only k3s's own shims talk to this socket, so other containers on the machine are spared.
grep -ls '^containerd-shim' /proc/[0-9]*/comm | cut -d/ -f3 | while read -r shim; do
	if tr '\0' '\n' <"/proc/$shim/cmdline" | grep -qx /run/k3s/containerd/containerd.sock; then
		family "$shim" | xargs kill -KILL
	fi
done 2>/dev/null

awk '$2 ~ "^/(run/k3s/|run/netns/cni-|var/lib/kubelet/(pods|plugins)/)" { print $2 }' /proc/self/mounts |
	sort -r | while read -r point; do
	umount -f "$point"
done
rm -f /run/netns/cni-*
rm -rf /var/lib/cni

for link in cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 kube-ipvs0 cilium_host cilium_vxlan; do
	[ ! -e "/sys/class/net/$link" ] || ip link delete "$link"
done

# A machine may have only the iptables that k3s brings.
PATH=$PATH:'@DATA_DIR@/data/current/bin':'@DATA_DIR@/data/current/bin/aux'
for tables in iptables ip6tables; do
	if rules=$("$tables-save" 2>/dev/null) && [ -n "$rules" ]; then
		printf '%s\n' "$rules" | grep -Ev 'KUBE-|CNI-|CILIUM|FLANNEL|flannel' | "$tables-restore"
	fi
done
exit 0
