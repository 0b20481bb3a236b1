# Like an archive's data source, it writes while planning what the apply then uploads.
data "external" "package" {
  program = ["${path.module}/package.sh", "${path.module}/../../src", "${path.module}/../../build"]
}

resource "terraform_data" "function" {
  triggers_replace = data.external.package.result.sum

  provisioner "local-exec" {
    command = "${path.module}/../../build/current >>$SCRATCH/effects/function; ls -A ../../build >>$SCRATCH/effects/function"
  }
}
