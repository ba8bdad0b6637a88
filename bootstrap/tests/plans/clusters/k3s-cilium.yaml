apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: k3s
version: v1.34.3+k3s1
endpoint: api.example.net
cni:
  cilium:
    kubeProxyReplacement: true
    routing: native
    loadBalancer: {algorithm: maglev, mode: hybrid}
    addresses: [192.0.3.0/24]
    bgp: {asn: 64513, peers: [{address: 192.0.2.1, asn: 64512, password: a-bgp-password}]}
addons:
  kubeVip:
    address: 192.0.2.222
    bgp: {asn: 64513, peers: [{address: 192.0.2.2, asn: 64512, password: {env: BGP_PASSWORD}}]}
  custom:
    - name: base
      manifest: {file: base.yaml}
      waitFor: [{apiVersion: example.net/v1, kind: Issuer, name: main, condition: Ready}]
    - name: shop
      namespace: shop
      chartUrl: https://example.net/shop-1.0.tgz
      sha256: "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
      values: {replicas: 2, adminPassword: a-shop-password}
