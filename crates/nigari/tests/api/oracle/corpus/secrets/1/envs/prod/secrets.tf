variable "token" {
  type      = string
  ephemeral = true
}

ephemeral "random_password" "session" {
  length = 20
}

resource "terraform_data" "account" {
  triggers_replace = var.password

  provisioner "local-exec" {
    command     = "echo \"$PASSWORD $TOKEN $${#SESSION}\" >>$SCRATCH/effects/account"
    environment = { PASSWORD = var.password, TOKEN = var.token, SESSION = ephemeral.random_password.session.result }
  }
}

output "connection" {
  value     = { user = "admin", password = var.password }
  sensitive = true
}
