variable "name" { type = string }

resource "terraform_data" "service" {
  input = { name = var.name, release = 1 }
}

output "address" { value = "${terraform_data.service.output.name}.example.com" }
