//! The engine of the jobs that name none.

use std::path::PathBuf;

use nigari_protocol::Failure;
use nigari_tofu::{
    engine::Tofu,
    var_files::{Commands, commands_of},
};
use tokio::sync::OnceCell;

pub(crate) struct DefaultEngine {
    chosen: Option<PathBuf>,
    commands: OnceCell<Option<Commands>>,
}

impl DefaultEngine {
    /// Without `chosen`, it is looked for on `PATH`.
    pub fn new(chosen: Option<PathBuf>) -> Self {
        Self { chosen, commands: OnceCell::new() }
    }

    pub fn program(&self) -> Result<PathBuf, Failure> {
        Tofu::locate(self.chosen.clone())
    }

    /// Its commands that take `-var-file`. Finding them starts it, once for each runner.
    pub async fn commands(&self) -> Option<Commands> {
        let find = async || commands_of(&self.program().ok()?).await;
        *self.commands.get_or_init(find).await
    }
}
