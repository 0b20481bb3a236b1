variable "cidr" { type = string }

module "tags" {
  source      = "../../../modules/tags"
  environment = "@ENV@"
  layer       = "network"
}

resource "aws_vpc" "main" {
  cidr_block = var.cidr
  tags       = module.tags.tags
}

output "vpc_id" { value = aws_vpc.main.id }
output "owner" { value = aws_vpc.main.tags.Owner }
