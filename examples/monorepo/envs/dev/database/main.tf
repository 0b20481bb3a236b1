resource "terraform_data" "database" {
  input = "dev-orders"
}

output "database" { value = terraform_data.database.output }
