# Both are outputs of the database.
variable "vpc_id" { type = string }
variable "owners" { type = string }

module "tags" {
  source      = "../../../modules/tags"
  environment = "@ENV@"
  layer       = "application"
}

resource "aws_security_group" "web" {
  name_prefix = "@ENV@-web-"
  vpc_id      = var.vpc_id
  tags        = merge(module.tags.tags, { Owners = "${var.owners}/${module.tags.tags.Owner}" })
}
