variable "tier" { default = "as declared" }

output "engine" { value = "from the .tofu file" }
output "tier" { value = var.tier }
