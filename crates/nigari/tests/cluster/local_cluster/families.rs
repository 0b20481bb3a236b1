//! The module with IPv6, alone and beside IPv4.

use super::{
    bench::{Bench, shapes},
    names,
};

async fn names_resolve_with(family: &str, versions: &[u8]) {
    let mut bench = Bench::new(&shapes(1)).await;
    // The testbed's network has no IPv6, and one that kind makes has.
    bench.network = bench.name.clone();
    bench.run("nigari cluster init").await;
    let block = format!("kind_config {{\n networking {{ ip_family = \"{family}\" }}");
    let edited = bench.read("infra/tofu/cluster.tf").replace("kind_config {", &block);
    bench.write("infra/tofu/cluster.tf", &edited);
    bench.tofu("apply").await;
    names::a_service_answers_across_nodes(&bench, versions).await;
    bench.tofu("destroy").await;
    bench.assert_destroyed().await;
    bench.run("docker network rm NAME").await;
}

#[tokio::test]
#[ignore = "makes a cluster of its own, and needs a kernel with IPv6"]
async fn a_service_answers_over_ipv6() {
    names_resolve_with("ipv6", &[6]).await;
}

#[tokio::test]
#[ignore = "makes a cluster of its own, and needs a kernel with IPv6"]
async fn a_service_answers_over_both_families() {
    names_resolve_with("dual", &[4, 6]).await;
}
