module "queue" {
  source   = "git::@LIBRARY@//modules/queue?ref=v2.0.0"
  for_each = toset(["jobs", "mail"])
  name     = each.key
}

module "archived_queue" {
  source = "@ARCHIVES@/library-2.tar.gz//modules/queue"
  name   = "archive"
}

output "queues" { value = [module.queue, module.archived_queue] }
