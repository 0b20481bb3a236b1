terraform {
  required_version = ">= 1.9"

  required_providers {
    # Served by the nigari binary, from terraform.d/. No registry is asked.
    kind = {
      source  = "nigari.local/nigari/kind"
      version = "1.0.0"
    }
  }
}

provider "kind" {
  # A destroy reads resources from state alone, so this is how it hears of the variable.
  preserve_data = var.preserve_stateful_data
}
