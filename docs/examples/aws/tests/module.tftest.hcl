# Needs the README's cluster directory. The provider is a mock, so nothing reaches AWS.

mock_provider "aws" {
  mock_resource "aws_lb" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111111111111:loadbalancer/net/front/1" }
  }

  mock_resource "aws_lb_target_group" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111111111111:targetgroup/role/1" }
  }

  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111111111111:role/prod-agent" }
  }
  mock_resource "aws_launch_template" {
    defaults = { id = "lt-1" }
  }
}

variables {
  cluster_dir = "prod"
  ami         = "ami-1"
  vpc_id      = "vpc-1"
  subnet_ids  = ["subnet-a", "subnet-b", "subnet-c"]
  zone_id     = "Z1"
  admin_cidrs = ["10.0.0.0/24"]
  nodeseed    = "tests/note-call"
}

run "creation" {
  assert {
    condition = { for name, group in aws_autoscaling_group.group : name => [
      group.min_size,
      group.mixed_instances_policy[0].instances_distribution[0].on_demand_percentage_above_base_capacity,
      length(group.target_group_arns),
    ] } == { seed = [1, 100, 1], server = [3, 100, 1], agent = [4, 0, 0] }
    error_message = "Groups follow the pools; only agents are spot, and only they are not behind the load balancer."
  }

  assert {
    condition = alltrue([
      for name, policy in aws_iam_role_policy.own_secret :
      jsondecode(policy.policy).Statement[*].Resource == [aws_secretsmanager_secret.group[name].arn]
    ])
    error_message = "Each role reads its own secret and no other."
  }

  assert {
    condition = alltrue([
      for name, template in aws_launch_template.group :
      strcontains(base64decode(template.user_data), name == "agent" ? "key: nsk1-public-" : aws_secretsmanager_secret.group[name].arn) &&
      template.metadata_options[0].http_put_response_hop_limit == 1
    ])
    error_message = "An agent asks to be admitted, any other instance fetches its own secret, and each keeps pods from its role."
  }

  assert {
    condition     = keys(aws_secretsmanager_secret.group) == ["seed", "server"] && aws_iam_role.group["agent"].name == "prod-agent"
    error_message = "Agents have the role that admits them, and no secret."
  }

  # Unlike the provider, its mock keeps a write-only argument.
  assert {
    condition = length(regexall("nsk1-(root|server|agent)|PRIVATE KEY", jsonencode([
      [for stored in aws_secretsmanager_secret_version.group : merge(stored, { secret_string_wo = null })],
      [for template in aws_launch_template.group : base64decode(template.user_data)],
    ]))) == 0
    error_message = "A key is in the state or in a launch template."
  }

  assert {
    condition     = aws_route53_record.front.name == "prod.k8s.example.net"
    error_message = "The load balancer has the name in cluster.yaml."
  }
}

run "a_new_image" {
  variables {
    ami = "ami-2"
  }

  assert {
    condition     = file("calls") == "open ${var.cluster_dir} --timeout 15m\n"
    error_message = "`open` runs at creation, and never again. To repeat this test, remove the file `calls`."
  }
}
