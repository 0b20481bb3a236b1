variable "passphrase" {
  type      = string
  sensitive = true
}

terraform {
  encryption {
    key_provider "pbkdf2" "team" {
      passphrase = var.passphrase
      iterations = 200000
    }
    method "aes_gcm" "team" {
      keys = key_provider.pbkdf2.team
    }
    state {
      method = method.aes_gcm.team
    }
    plan {
      method = method.aes_gcm.team
    }
  }
}
