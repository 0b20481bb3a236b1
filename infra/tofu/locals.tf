locals {
  given_paths = { kubeconfig = pathexpand(var.kubeconfig_path), data_root = pathexpand(var.data_root) }
  paths = {
    for name, given in local.given_paths :
    name => abspath(startswith(given, "/") ? given : "${path.module}/${given}")
  }

  # `nigari cluster init` links tofu.tfvars to a name that loads by itself. Without the link, only
  # -var-file does, and these are the settings that a run without it would drop.
  settings_file = "${path.module}/tofu.tfvars"
  is_unlinked   = fileexists(local.settings_file) && !fileexists("${path.module}/zz-tofu.auto.tfvars")
  in_effect = {
    cluster_name           = var.cluster_name
    data_root              = var.data_root
    domain                 = var.domain
    enforce_node_shapes    = var.enforce_node_shapes
    kubeconfig_path        = var.kubeconfig_path
    kubernetes_version     = var.kubernetes_version
    node_image             = var.node_image
    node_shapes            = var.node_shapes
    preserve_stateful_data = var.preserve_stateful_data
    volume_helper_image    = var.volume_helper_image
  }
  dropped_settings = [
    for name, value in provider::terraform::decode_tfvars(local.is_unlinked ? file(local.settings_file) : "") :
    name if value != null && jsonencode(value) != jsonencode(try(local.in_effect[name], value))
  ]

  node_image     = coalesce(var.node_image, "kindest/node:${var.kubernetes_version}")
  shared_on_node = "/var/local/shared"
  registry_trust = "/etc/containerd/certs.d"
  registry_hosts = toset(["registry.${var.domain}", "gitlab.${var.domain}"])

  # Everything that preserve_stateful_data decides.
  data_modes = {
    wipe = {
      preserve     = false
      propagation  = "Bidirectional"
      teardown     = file("${path.module}/scripts/volume-remove.sh")
      helper_image = null
    }
    preserve = {
      preserve     = true
      propagation  = "HostToContainer"
      teardown     = file("${path.module}/scripts/volume-preserve.sh")
      helper_image = var.volume_helper_image
    }
  }
  data_mode = local.data_modes[var.preserve_stateful_data ? "preserve" : "wipe"]

  nodes = [
    for shape in var.node_shapes : {
      role   = shape.role == "control-plane" ? "control-plane" : "worker"
      labels = { "nigari.dev/role" = shape.role, "nigari.dev/node" = shape.name }
      memory = shape.memory
      cpu    = shape.cpu
    }
  ]
}
