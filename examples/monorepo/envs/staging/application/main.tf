variable "database" { type = string }

module "service" {
  source = "../../../modules/service"
  name   = "${var.database}-shop"
}
