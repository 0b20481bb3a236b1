//! `kind_node_file`: one file on every node.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use super::{Apply, Plan, Resource, check_absolute};
use crate::{
    nodes::Nodes,
    plugin::{
        schema::{Block, STRING, Use},
        value::text,
    },
};

const READ: &str = r#"[ ! -f "$0" ] || cat "$0""#;

pub struct NodeFile;

#[tonic::async_trait]
impl Resource for NodeFile {
    fn schema(&self) -> Block {
        Block::default().with(Use::Required, STRING, "cluster instance path content")
    }

    fn validate(&self, config: &Value) -> Result<()> {
        check_absolute(config, "path")
    }

    async fn read(&self, state: Value) -> Result<Value> {
        let nodes = Nodes::of(text(&state["cluster"])).await?;
        let read = ["sh", "-c", READ, text(&state["path"])];
        let contents = try_join_all(nodes.running().map(|node| node.exec(&read, ""))).await?;
        let holds =
            !nodes.is_empty() && contents.iter().all(|content| state["content"] == *content);
        Ok(if holds { state } else { Value::Null })
    }

    async fn plan(&self, plan: &mut Plan) -> Result<()> {
        plan.replace_if_changed(&["cluster", "path"]);
        Ok(())
    }

    async fn apply(&self, Apply { prior, next, .. }: &mut Apply) -> Result<()> {
        let state = if next.is_null() { &*prior } else { &*next };
        let (nodes, path) = (Nodes::of(text(&state["cluster"])).await?, text(&state["path"]));
        if next.is_null() {
            let remove = ["rm", "-f", path];
            return try_join_all(nodes.running().map(|node| node.exec(&remove, "")))
                .await
                .map(drop);
        }
        nodes.control_plane()?;
        try_join_all(nodes.running().map(|node| node.write(path, text(&next["content"]))))
            .await
            .map(drop)
    }
}
