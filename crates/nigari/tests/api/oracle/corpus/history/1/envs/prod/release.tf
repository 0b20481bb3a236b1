data "external" "commit" {
  program = ["git", "log", "-1", "--format={\"id\": \"%H\", \"author\": \"%an\"}"]
}

resource "terraform_data" "release" {
  triggers_replace = data.external.commit.result

  provisioner "local-exec" {
    command = "git rev-parse HEAD >>$SCRATCH/effects/releases"
  }
}
