k3s_version: v1.33.4+k3s1
k3s_token: PLACEHOLDER-for-a-token
apiserver_endpoint: 198.51.100.10
kube_vip_tag_version: v1.2.2
ansible_user: admin
system_timezone: Etc/UTC
extra_server_args: --disable servicelb --tls-san {{ apiserver_endpoint }}
metal_lb_ip_range: 198.51.100.80-198.51.100.90
