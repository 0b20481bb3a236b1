# `nigari cluster init` links tofu.tfvars to a name that loads by itself. Without the link only
# -var-file does, and a run without that must not fall back to the defaults.
#
# This file needs nothing but the variables, since `init` leaves the files that you have edited alone.

locals {
  settings_file = "${path.module}/tofu.tfvars"
  is_unlinked   = fileexists(local.settings_file) && !fileexists("${path.module}/zz-tofu.auto.tfvars")

  # OpenTofu 1.9 cannot decode the file, so its plain `name = value` pairs are looked for as text.
  settings_text = replace(local.is_unlinked ? file(local.settings_file) : "", "/(?m)(^|\\s)(#|//).*|/\\*(?s:.*?)\\*//", "")
  written_pairs = regexall("(\\w+)\\s*=\\s*(?:\"([\\w./:@ ~-]*)\"|(true|false|\\d+)(?:[\\s,}]|$))", local.settings_text)
  pairs_in_effect = replace(jsonencode({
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
  }), "/[{}]/", ",")
  dropped_settings = distinct([
    for pair in local.written_pairs : pair[0]
    if strcontains(local.pairs_in_effect, "\"${pair[0]}\":") && !strcontains(
      replace(local.pairs_in_effect, "\"", ""), ",${pair[0]}:${join("", compact([pair[1], pair[2]]))},"
    )
  ])
}

# A null output is checked, and is neither shown nor stored.
output "settings_are_in_effect" {
  value = null

  precondition {
    condition     = length(local.dropped_settings) == 0
    error_message = "This would ignore ${join(", ", local.dropped_settings)} in tofu.tfvars. Run `nigari cluster init`, after which that file always counts."
  }
  # HCL ends no line there, so a comment would swallow the settings after it.
  precondition {
    condition     = !can(regex("\\r[^\\r\\n]", file(local.settings_file)))
    error_message = "A line of tofu.tfvars ends in a carriage return alone, which hides the settings after a comment. Save it with LF or CRLF line ends."
  }
}
