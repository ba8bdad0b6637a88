k3s_cluster:
  vars:
    k3s_version: v1.33.4+k3s1
    token: PLACEHOLDER-for-a-token
    ansible_user: admin
    ansible_ssh_common_args: -o ProxyJump=bastion.example.net
    api_endpoint: "{{ groups['server'] | first }}"
    extra_server_args: --disable traefik --tls-san api.example.net
  children:
    agent:
      hosts:
        198.51.100.31:
        198.51.100.32:
    server:
      hosts:
        198.51.100.21:
