# An AMI of Debian 13 with nodeseed and a cluster's distribution:
#   packer init images/packer
#   packer build -var region=eu-west-1 -var deb=dist/nodeseed_0.1.0_amd64.deb -var cluster=demo images/packer
# For another platform, replace the source. The build suits any Debian or Ubuntu.

packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "region" {
  type = string
}

variable "deb" {
  type        = string
  description = "The package, from images/build-packages."
}

variable "cluster" {
  type        = string
  description = "The cluster directory. Only its cluster.yaml is sent."
}

variable "arch" {
  type    = string
  default = "amd64"

  validation {
    condition     = contains(["amd64", "arm64"], var.arch)
    error_message = "The architecture is amd64 or arm64."
  }
}

source "amazon-ebs" "debian" {
  region                    = var.region
  instance_type             = var.arch == "arm64" ? "t4g.small" : "t3.small"
  ami_name                  = "nodeseed-${var.arch}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  imds_support              = "v2.0"
  ssh_username              = "admin"
  ssh_clear_authorized_keys = true

  source_ami_filter {
    # Debian's account.
    owners      = ["136693071363"]
    filters     = { name = "debian-13-${var.arch}-*" }
    most_recent = true
  }
}

build {
  sources = ["source.amazon-ebs.debian"]

  provisioner "file" {
    source      = var.deb
    destination = "/tmp/nodeseed.deb"
  }

  provisioner "file" {
    source      = "${var.cluster}/cluster.yaml"
    destination = "/tmp/cluster.yaml"
  }

  provisioner "shell" {
    inline = [
      "cloud-init status --wait || [ $? = 2 ]",
      "sudo apt-get update",
      "sudo DEBIAN_FRONTEND=noninteractive apt-get install --yes /tmp/nodeseed.deb conntrack iptables",
      "sudo nodeseed node bake --cluster /tmp",
      "rm /tmp/nodeseed.deb /tmp/cluster.yaml",
      "sudo nodeseed node reset --yes --for-image",
    ]
  }
}
