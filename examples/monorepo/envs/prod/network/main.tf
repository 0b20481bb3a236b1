resource "terraform_data" "network" {
  input = "prod"
}
