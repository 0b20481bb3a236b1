resource "terraform_data" "volume" {
  for_each = { system = 0, data = 1 }
  input    = "disk ${each.value}"
}

moved {
  from = terraform_data.disk[0]
  to   = terraform_data.volume["system"]
}

moved {
  from = terraform_data.disk[1]
  to   = terraform_data.volume["data"]
}

resource "terraform_data" "legacy" {
  input = "kept by another team"
}

import {
  to = terraform_data.snapshot
  id = "nightly"
}

resource "terraform_data" "snapshot" {}
