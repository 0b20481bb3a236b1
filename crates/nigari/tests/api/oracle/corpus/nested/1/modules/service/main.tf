variable "name" { type = string }
variable "replicas" { type = number }

module "host" {
  source = "./host"
  count  = var.replicas
  name   = "${var.name}-${count.index}"
}

output "hosts" { value = module.host[*].name }
