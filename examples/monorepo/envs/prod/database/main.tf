resource "terraform_data" "database" {
  input = "prod-orders"
}

output "database" { value = terraform_data.database.output }
