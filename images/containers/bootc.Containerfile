# In the repository, after images/build-static and images/build-packages:
#   podman build --file images/containers/bootc.Containerfile --build-arg VERSION=v1.36.6 dist
ARG BASE=quay.io/fedora/fedora-bootc:43
FROM ${BASE}

# nodeseed installs and upgrades Kubernetes, so the places that it writes to are the machine's state, under /var.
RUN mkdir -p /var/opt /var/usrlocal && cp -a /opt/. /var/opt && cp -a /usr/local/. /var/usrlocal && \
    rm -rf /opt /usr/local && ln -s var/opt /opt && ln -s ../var/usrlocal /usr/local

RUN --mount=type=bind,target=/tmp/dist \
    dnf install -y /tmp/dist/nodeseed-[0-9]*."$(uname -m)".rpm conntrack-tools container-selinux iptables-nft && \
    dnf clean all

# k3s under enforcing SELinux also needs Rancher's k3s-selinux package.
ARG DISTRIBUTION=kubeadm
ARG VERSION=v1.36.6
RUN nodeseed node bake --distribution "${DISTRIBUTION}" --version "${VERSION}"

# An image's /var reaches a machine only at its first install, and not with `bootc switch`. So what was baked there
# is kept under /usr, and copied at boot wherever the machine lacks it.
RUN mkdir -p /usr/share/factory/var/lib && \
    for path in /var/opt /var/usrlocal /var/lib/nodeseed /var/lib/rancher /var/lib/containerd; do \
      if [ -e "$path" ]; then mv "$path" "/usr/share/factory$path" && echo "C+ $path"; fi; \
    done >/usr/lib/tmpfiles.d/nodeseed-baked.conf && bootc container lint
