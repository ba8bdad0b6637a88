# shellcheck shell=bash
# Installs what kubeadm needs, in the order of containerd's and Kubernetes' own guides.
: "${mirror:?}" "${version:?}"
fetch() { curl -fsS --output "$2" "$mirror/$1"; }
cd /root || exit

fetch containerd/v2.3.4/containerd-static-2.3.4-linux-amd64.tar.gz containerd.tar.gz
tar -C /usr -xzf containerd.tar.gz
fetch runc/v1.4.3/runc.amd64 /usr/bin/runc
chmod +x /usr/bin/runc
fetch cni-plugins/v1.9.1/cni-plugins-linux-amd64-v1.9.1.tgz cni.tgz
mkdir -p /opt/cni/bin
tar -C /opt/cni/bin -xzf cni.tgz
systemctl enable --now containerd

for name in kubeadm kubelet kubectl; do
  fetch "kubernetes/$version/amd64/$name" "/usr/bin/$name"
  chmod +x "/usr/bin/$name"
done
systemctl enable kubelet
