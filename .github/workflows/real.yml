# What the lab has only doubles of: k3s's releases, and the add-ons' images. Both need the internet and cgroup v2.
name: Real k3s and add-ons

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  k3s:
    strategy:
      fail-fast: false
      matrix:
        channel: [v1.34, v1.35, v1.36]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Fetch the channel's release
        env:
          CHANNEL: ${{ matrix.channel }}
        run: |
          test "$(stat --file-system --format=%T /sys/fs/cgroup)" = cgroup2fs
          page=$(curl --fail --silent --output /dev/null --write-out '%{redirect_url}' "https://update.k3s.io/v1-release/channels/$CHANNEL")
          cd "$RUNNER_TEMP"
          for name in k3s sha256sum-amd64.txt; do
            curl --fail --location --remote-name "https://github.com/k3s-io/k3s/releases/download/${page##*/}/$name"
          done
          sha256sum --check --ignore-missing sha256sum-amd64.txt
          chmod +x k3s
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: sudo tests/run --k3s "$RUNNER_TEMP/k3s" k3s

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: images/build-static && images/build-packages deb --out release
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: release/nodeseed_*.deb
          if-no-files-found: error

  # The runner itself, which is thrown away afterwards, becomes a standalone server.
  addons:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        base:
          - "distribution: k3s, version: stable"
          - "distribution: kubeadm, version: v1.36.6"
        addons:
          - "cni: flannel, addons: {metallb: {addresses: [192.0.2.80-192.0.2.90]}}"
          - "cni: calico"
          - "cni: {cilium: {kubeProxyReplacement: true}}"
          - "cni: flannel, addons: {kubeVip: {address: 192.0.2.10}}"
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - name: Become a server
        env:
          CLUSTER: "name: real, ${{ matrix.base }}, ${{ matrix.addons }}"
        run: |
          sudo systemctl disable --now docker.socket docker
          sudo iptables --policy FORWARD ACCEPT
          sudo dpkg --install nodeseed_*.deb
          sudo install -D --mode=600 /dev/stdin /etc/nodeseed/config.yaml <<END
          apiVersion: nodeseed/v1
          kind: Node
          role: server
          cluster: {$CLUSTER}
          node: {taints: [], kubeconfig: {users: [$USER]}}
          END
          sudo systemctl restart nodeseed
          sudo nodeseed node wait --timeout 15m
      - name: Every add-on is ready, and a pod resolves a Service
        run: |
          until sudo nodeseed node status --json | jq --exit-status '.addons | all(.state == "ready")'; do sleep 5; done
          kubectl wait nodes --all --for=condition=Ready --timeout=5m
          kubectl rollout status --namespace=kube-system deployment/coredns --timeout=5m
          kubectl run check --rm --attach --restart=Never --image=busybox:1.37 -- nslookup kubernetes.default.svc.cluster.local
      - if: failure()
        run: |
          sudo journalctl --unit=nodeseed --no-pager
          kubectl get pods --all-namespaces --output=wide
