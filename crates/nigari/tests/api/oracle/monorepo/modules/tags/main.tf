variable "environment" { type = string }
variable "layer" { type = string }

output "tags" {
  value = {
    Name  = "${var.environment}-${var.layer}"
    Owner = trimspace(file("${path.module}/owner.txt"))
  }
}
