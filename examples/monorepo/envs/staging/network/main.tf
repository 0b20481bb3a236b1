resource "terraform_data" "network" {
  input = "staging"
}
