resource "terraform_data" "network" {
  input = "dev"
}
