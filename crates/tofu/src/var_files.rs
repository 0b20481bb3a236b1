//! Which commands of which engine take `-var-file`.

use std::{path::Path, process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

const VERSION_LIMIT: Duration = Duration::from_mins(1);
/// The commands of one engine that need the variables, all of which take `-var-file`.
pub type Commands = &'static [&'static str];

/// Runs `program version`, and returns [`commands_for`] that version.
pub async fn commands_of(program: &Path) -> Option<Commands> {
    let mut version = Command::new(program);
    version.arg("version").env("CHECKPOINT_DISABLE", "1").current_dir("/");
    let asked = version.stdin(Stdio::null()).kill_on_drop(true).output();
    let printed = timeout(VERSION_LIMIT, asked).await.ok()?.ok()?.stdout;
    String::from_utf8_lossy(&printed).lines().find_map(commands_for)
}

/// The commands that take `-var-file`, given a line such as `OpenTofu v1.11.5`. `None` if the
/// engine is unknown, or needs variables in a command that refuses the option.
pub fn commands_for(version_line: &str) -> Option<Commands> {
    let (product, version) = version_line.split_once(" v")?;
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    let version = (numbers.next()??, numbers.next()??);
    match product {
        // Any command may need them for a backend, a module's source or a key.
        "OpenTofu" if version >= (1, 11) => Some(&[
            "init",
            "workspace",
            "force-unlock",
            "state",
            "untaint",
            "validate",
            "plan",
            "show",
            "apply",
            "output",
        ]),
        // These need them too, but take no option with a saved plan.
        "OpenTofu" if version >= (1, 8) => None,
        // A module's source may be a variable.
        "Terraform" if version >= (1, 15) => {
            Some(&["init", "state", "validate", "plan", "show", "apply"])
        }
        // A saved plan lacks the ephemeral ones.
        "Terraform" if version >= (1, 10) => Some(&["plan", "apply"]),
        "OpenTofu" | "Terraform" => Some(&["plan"]),
        _ => None,
    }
}
