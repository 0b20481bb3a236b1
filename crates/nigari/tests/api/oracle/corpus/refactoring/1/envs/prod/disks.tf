resource "terraform_data" "disk" {
  count = 2
  input = "disk ${count.index}"
}

resource "terraform_data" "legacy" {
  input = "kept by another team"
}
