variable "name" { type = string }

resource "terraform_data" "this" {
  input            = "${var.name}.${trimspace(file("${path.module}/../../domain.txt"))}"
  triggers_replace = path.module
}

output "name" { value = terraform_data.this.output }
