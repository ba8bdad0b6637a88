variable "cluster_dir" {
  type        = string
  description = "The cluster directory, after `nodeseed render`."
}

variable "ami" {
  type        = string
  description = "An image with cloud-init, the AWS CLI, and the packages nodeseed and nodeseed-server."
}

variable "vpc_id" {
  type        = string
  description = "The VPC of the subnets."
}

variable "subnet_ids" {
  type        = list(string)
  description = "Private subnets, one in each of three zones, that reach Secrets Manager, STS and the image registries."
}

variable "zone_id" {
  type        = string
  description = "The Route 53 zone of the name in cluster.yaml."
}

variable "admin_cidrs" {
  type        = set(string)
  description = "Who else may reach the API and the seed. The machine that applies this module must be among them."
}

variable "instance_types" {
  type        = object({ seed = list(string), server = list(string), agent = list(string) })
  description = "By role. The more types agents may have, the rarer it is that spot capacity runs out."
  default = {
    seed   = ["t3.micro"]
    server = ["m7i.large"]
    agent  = ["m7i.large", "m6i.large", "m7a.large", "m6a.large"]
  }
}

variable "nodeseed" {
  type        = string
  description = "The program, on the machine that applies this module."
  default     = "nodeseed"
}
