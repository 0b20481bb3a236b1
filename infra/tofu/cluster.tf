# The cluster depends on this, so a destroy reaches it only after the nodes are gone. It exists in
# both modes: a resource that came and went with the mode would wipe when preservation is turned on.
resource "kind_data_directory" "this" {
  root         = local.paths.data_root
  owner        = var.cluster_name
  preserve     = local.data_mode.preserve
  helper_image = local.node_image
}

resource "kind_cluster" "this" {
  name            = var.cluster_name
  node_image      = local.node_image
  kubeconfig_path = local.paths.kubeconfig
  wait_for_ready  = true
  enforce_limits  = var.enforce_node_shapes

  kind_config {
    kind        = "Cluster"
    api_version = "kind.x-k8s.io/v1alpha4"

    containerd_config_patches = [<<-TOML
      [plugins."io.containerd.grpc.v1.cri".registry]
        config_path = "${local.registry_trust}"
    TOML
    ]

    dynamic "node" {
      for_each = local.nodes

      content {
        role   = node.value.role
        labels = node.value.labels
        memory = node.value.memory
        cpu    = node.value.cpu

        extra_mounts {
          host_path      = kind_data_directory.this.path
          container_path = local.shared_on_node
          propagation    = local.data_mode.propagation
        }
      }
    }
  }
}

resource "kind_certificates" "this" {
  domain = var.domain
}

resource "kind_node_file" "registry_trust" {
  for_each = local.registry_hosts

  cluster  = kind_cluster.this.name
  instance = kind_cluster.this.instance
  path     = "${local.registry_trust}/${each.key}/ca.crt"
  content  = kind_certificates.this.ca_cert_pem
}

resource "kind_local_storage" "this" {
  cluster      = kind_cluster.this.name
  instance     = kind_cluster.this.instance
  path         = local.shared_on_node
  setup        = file("${path.module}/scripts/volume-setup.sh")
  teardown     = local.data_mode.teardown
  helper_image = local.data_mode.helper_image
}

# An apply fails unless this comes true. Here a refresh reports it too.
check "nodes_are_ready" {
  assert {
    condition     = kind_cluster.this.ready_nodes == length(var.node_shapes)
    error_message = "Not every node is Ready. `nigari cluster status` shows which, and what to do."
  }
}
