resource "terraform_data" "volume" {
  for_each = { system = 0, data = 1 }
  input    = "disk ${each.value}"
}

removed {
  from = terraform_data.legacy
  lifecycle { destroy = false }
}

resource "terraform_data" "snapshot" {}

# It fails, which is only a warning.
check "capacity" {
  assert {
    condition     = length(terraform_data.volume) > 2
    error_message = "There is no spare volume."
  }
}
