# What a kubeadm cluster needs in the lab, all of it through the ordinary pass-through.
distribution: kubeadm
cni: none
podCidrs: [10.244.0.0/16]
kubeadm:
  # The check wants the kernel's build configuration, which a node cannot see.
  ignorePreflightErrors: [SystemVerification]
  cluster:
    etcd: {local: {imageTag: 3.5.16-0}}
  kubelet:
    # The disk is the host's, and a collected image could not be pulled again.
    evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
    imageGCHighThresholdPercent: 100
  proxy:
    mode: nftables
    # These sysctls are the host's.
    conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
