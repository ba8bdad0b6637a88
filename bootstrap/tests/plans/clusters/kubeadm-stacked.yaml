apiVersion: nodeseed/v1
kind: Cluster
name: demo
seed: {url: "https://10.0.0.5:9443"}
distribution: kubeadm
version: v1.34.3
