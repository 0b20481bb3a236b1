module "service" {
  source   = "../../modules/service"
  for_each = yamldecode(file("${path.module}/../../config/services.yaml"))

  name     = each.key
  replicas = each.value.replicas
}

output "services" { value = { for name, service in module.service : name => service.hosts } }
