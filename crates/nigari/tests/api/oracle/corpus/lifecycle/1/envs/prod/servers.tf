resource "null_resource" "server" {
  triggers = { image = trimspace(file("image.txt")) }

  provisioner "local-exec" {
    command = "echo start ${self.triggers.image} ${self.id} >>$SCRATCH/effects/servers"
  }
  provisioner "local-exec" {
    when    = destroy
    command = "echo stop ${self.triggers.image} ${self.id} >>$SCRATCH/effects/servers"
  }
  lifecycle { create_before_destroy = true }
}

resource "terraform_data" "dns" {
  input = { server = null_resource.server.id, since = timestamp() }

  lifecycle {
    ignore_changes       = [input]
    replace_triggered_by = [null_resource.server]
  }
}
