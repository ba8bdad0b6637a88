terraform {
  # For write-only arguments.
  required_version = ">= 1.11"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
    external = {
      source  = "hashicorp/external"
      version = "~> 2.0"
    }
  }
}

locals {
  spec = yamldecode(file("${var.cluster_dir}/cluster.yaml"))
  name = local.spec.name
  host = split(":", local.spec.endpoint)[0]

  # The load balancer's ports, by the role behind each.
  ports = { server = 6443, seed = 9443 }

  # The seed is a group like any other. No pool may have its name.
  groups = merge(
    { seed = { role = "seed", count = 1, file = "${var.cluster_dir}/seed.yaml" } },
    {
      for name, pool in local.spec.pools : name => {
        role  = try(pool.role, name == "server" ? "server" : "agent")
        count = pool.count
        file  = "${var.cluster_dir}/${name}.user-data"
    } },
  )

  # The pools that are admitted, with their roles' ARNs. The other groups fetch a secret.
  admitted = { for name, pool in local.spec.pools : name => pool.admit.aws.roles[0] if can(pool.admit.aws) }
  keyed    = { for name, group in local.groups : name => group if !can(local.admitted[name]) }
}

# This goes into the state, so it is only for user-data that holds no key.
data "external" "user_data" {
  for_each = local.admitted
  program  = [var.nodeseed, "render", var.cluster_dir, "--json", "--pool", each.key]
}

# It has no trigger, so it runs once. A seed that is replaced later stays closed, and the servers refill it.
resource "terraform_data" "open" {
  provisioner "local-exec" {
    command     = "\"$NODESEED\" open \"$CLUSTER_DIR\" --timeout 15m"
    environment = { NODESEED = var.nodeseed, CLUSTER_DIR = var.cluster_dir }
  }

  depends_on = [aws_autoscaling_group.group]
}

output "groups" {
  description = "The Auto Scaling groups' names, by pool."
  value       = { for name, group in aws_autoscaling_group.group : name => group.name }
}

output "node_security_group_id" {
  description = "For rules that let your own traffic in."
  value       = aws_security_group.nodes.id
}
