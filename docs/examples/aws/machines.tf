data "aws_ami" "image" {
  # Your own account's, such as images/packer makes.
  owners = ["self"]

  filter {
    name   = "image-id"
    values = [var.ami]
  }
}

resource "aws_launch_template" "group" {
  for_each               = local.groups
  name_prefix            = "${local.name}-${each.key}-"
  image_id               = var.ami
  vpc_security_group_ids = [each.key == "seed" ? aws_security_group.seed.id : aws_security_group.nodes.id]

  user_data = base64encode(can(local.admitted[each.key]) ? data.external.user_data[each.key].result["${each.key}.user-data"] : templatefile("${path.module}/user-data.tftpl", {
    secret  = aws_secretsmanager_secret.group[each.key].arn
    region  = aws_secretsmanager_secret.group[each.key].region
    file    = each.key == "seed" ? "/etc/nodeseed-server/seed.yaml" : "/etc/nodeseed/config.yaml"
    is_seed = each.key == "seed"
  }))

  iam_instance_profile {
    name = aws_iam_instance_profile.group[each.key].name
  }

  # One hop keeps pods from the instance's role, and so from its key.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = data.aws_ami.image.root_device_name

    ebs {
      volume_type = "gp3"
      volume_size = 40
      encrypted   = true
    }
  }
}

resource "aws_autoscaling_group" "group" {
  for_each            = local.groups
  name_prefix         = "${local.name}-${each.key}-"
  vpc_zone_identifier = var.subnet_ids
  min_size            = each.value.count
  max_size            = each.value.count
  target_group_arns   = [for role, group in aws_lb_target_group.role : group.arn if role == each.value.role]
  capacity_rebalance  = each.value.role == "agent"
  # Evening out the zones would end a healthy server, or run two seeds at once.
  suspended_processes = each.value.role == "agent" ? [] : ["AZRebalance"]

  mixed_instances_policy {
    instances_distribution {
      on_demand_percentage_above_base_capacity = each.value.role == "agent" ? 0 : 100
      spot_allocation_strategy                 = "price-capacity-optimized"
    }

    launch_template {
      launch_template_specification {
        launch_template_id = aws_launch_template.group[each.key].id
        version            = aws_launch_template.group[each.key].latest_version
      }

      dynamic "override" {
        for_each = var.instance_types[each.value.role]

        content {
          instance_type = override.value
        }
      }
    }
  }

  tag {
    key                 = "Name"
    value               = "${local.name}-${each.key}"
    propagate_at_launch = true
  }

  depends_on = [
    aws_iam_role_policy.own_secret,
    aws_lb_listener.role,
    aws_route53_record.front,
    aws_secretsmanager_secret_version.group,
  ]
}

# Holds an instance back while `leaveOn: [notice]` drains it, which takes at most 90 s.
resource "aws_autoscaling_lifecycle_hook" "leave" {
  for_each               = local.spec.pools
  name                   = "leave"
  autoscaling_group_name = aws_autoscaling_group.group[each.key].name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = 120
  default_result         = "CONTINUE"
}
