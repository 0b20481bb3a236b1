resource "terraform_data" "policy" {
  for_each = fileset("${path.module}/../../policies", "**/*.json")
  input    = jsondecode(file("${path.module}/../../policies/${each.key}"))
}

output "motd" { value = templatefile("${path.module}/motd.tftpl", { policies = keys(terraform_data.policy), zones = var.zones }) }
