variable "name" { type = string }

module "retention" {
  source = "../retention"
}

resource "terraform_data" "queue" {
  input = "${var.name} for ${module.retention.days} days"
}

# The id puts the reading of this file off until the apply.
output "policy" { value = templatefile("${path.module}/${terraform_data.queue.id == "" ? "none" : "policy"}.tftpl", { name = var.name }) }
