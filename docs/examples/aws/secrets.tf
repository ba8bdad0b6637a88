resource "aws_secretsmanager_secret" "group" {
  for_each    = local.keyed
  name_prefix = "${local.name}-${each.key}-"
}

# Write-only, so that no key is in a plan or in the state. It is written again when the file changes.
resource "aws_secretsmanager_secret_version" "group" {
  for_each                 = local.keyed
  secret_id                = aws_secretsmanager_secret.group[each.key].id
  secret_string_wo         = sensitive(file(each.value.file))
  secret_string_wo_version = 1 + parseint(substr(filesha256(each.value.file), 0, 7), 16)
}

resource "aws_iam_role" "group" {
  for_each    = local.groups
  name        = try(basename(local.admitted[each.key]), null)
  name_prefix = can(local.admitted[each.key]) ? null : substr("${local.name}-${each.key}-", 0, 38)
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })

  lifecycle {
    postcondition {
      condition     = try(local.admitted[each.key], self.arn) == self.arn
      error_message = "cluster.yaml must admit this pool by ${self.arn}. A role in another account would let its owner in."
    }
  }
}

resource "aws_iam_role_policy" "own_secret" {
  for_each = local.keyed
  role     = aws_iam_role.group[each.key].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Action   = "secretsmanager:GetSecretValue"
      Resource = aws_secretsmanager_secret.group[each.key].arn
    }]
  })
}

resource "aws_iam_instance_profile" "group" {
  for_each    = local.groups
  name_prefix = "${local.name}-${each.key}-"
  role        = aws_iam_role.group[each.key].name
}
