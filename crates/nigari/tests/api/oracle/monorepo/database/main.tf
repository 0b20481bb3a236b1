data "terraform_remote_state" "network" {
  backend = "s3"
  config = {
    bucket                      = "states"
    key                         = "@ENV@/network.tfstate"
    skip_credentials_validation = true
    skip_metadata_api_check     = true
    skip_requesting_account_id  = true
  }
}

module "tags" {
  source      = "../../../modules/tags"
  environment = "@ENV@"
  layer       = "database"
}

resource "aws_dynamodb_table" "orders" {
  name         = "@ENV@-orders"
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "id"
  tags         = merge(module.tags.tags, { NetworkOwner = data.terraform_remote_state.network.outputs.owner })

  attribute {
    name = "id"
    type = "S"
  }
}

output "vpc_id" { value = data.terraform_remote_state.network.outputs.vpc_id }
output "owners" { value = "${aws_dynamodb_table.orders.tags.NetworkOwner}/${aws_dynamodb_table.orders.tags.Owner}" }
