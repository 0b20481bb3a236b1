variable "size" { type = number }
variable "password" {
  type      = string
  sensitive = true
}
variable "zones" {
  type    = list(string)
  default = ["a"]
}
variable "limits" {
  type    = object({ cpu = number, note = optional(string) })
  default = { cpu = 1 }
}

resource "terraform_data" "cluster" {
  input            = { size = var.size, limits = var.limits, workspace = terraform.workspace }
  triggers_replace = var.zones
}

resource "terraform_data" "login" {
  input = "admin:${var.password}"
}

output "cluster" { value = terraform_data.cluster.id }
output "size" { value = var.size }
output "zones" { value = toset(var.zones) }
output "limits" { value = var.limits }
output "note" { value = var.limits.note }
output "place" { value = [path.module, path.root, basename(path.cwd)] }
