resource "terraform_data" "database" {
  input = "staging-orders"
}

output "database" { value = terraform_data.database.output }
