//! Copying locally built images onto the nodes of a kind cluster.

use std::{collections::BTreeSet, env, fs, path::PathBuf, process::Stdio, time::Duration};

use nigari_tools::{
    ContainerEngine, Progress,
    tools::{Set, own_or_pinned},
};
use serde_json::Value;
use tokio::{process::Command, time::timeout};

use crate::{Error, InstallOptions};

const LOAD_LIMIT: Duration = Duration::from_mins(15);

/// Loads every image that `objects` name, including the runner's and the shell's.
pub async fn load(
    options: &InstallOptions,
    objects: impl Iterator<Item = Value>,
    progress: Progress<'_>,
) -> Result<(), Error> {
    let context = options
        .target
        .context
        .clone()
        .or(options.target.read()?.current_context)
        .unwrap_or_default();
    let cluster = options.kind_cluster.as_deref().or(context.strip_prefix("kind-"));
    let cluster = cluster.ok_or_else(|| Error::NotKind { context: context.clone() })?;
    let images: BTreeSet<_> = objects.flat_map(|object| images_of(&object)).collect();
    progress(&format!(
        "Loading {} onto the nodes of {cluster}",
        Vec::from_iter(images.clone()).join(", ")
    ));

    let program = own_or_pinned("kind", Set::Cluster, progress).await.map_err(Error::Tools)?;
    let engine = ContainerEngine::chosen().await.map_err(Error::ContainerEngine)?;
    let kind = |source: &str| {
        let mut kind = Command::new(&program);
        kind.env(ContainerEngine::VARIABLE, engine.program());
        kind.args(["load", source, &format!("--name={cluster}"), "--"]);
        kind
    };
    if engine == ContainerEngine::Docker {
        return run(kind("docker-image").args(&images)).await;
    }
    // `kind load docker-image` reads from Docker, whichever engine has the nodes.
    let dir = tempfile::tempdir().map_err(Error::io("create a directory in", &env::temp_dir()))?;
    let archive = dir.path().join("image.tar");
    for image in &images {
        // `podman save` would name an image that was built here localhost/NAME, which no pod asks for.
        let named = format!("docker-archive:{}:{image}", archive.display());
        run(Command::new(engine.program()).args(["push", "--quiet", "--", image, &named])).await?;
        run(kind("image-archive").arg(&archive)).await?;
        fs::remove_file(&archive).map_err(Error::io("remove", &archive))?;
    }
    Ok(())
}

async fn run(command: &mut Command) -> Result<(), Error> {
    let program = PathBuf::from(command.as_std().get_program());
    let ended = timeout(LOAD_LIMIT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let late = |_| Error::LoadImages {
        message: format!("{} took over {LOAD_LIMIT:?}", program.display()),
    };
    let output = ended.map_err(late)?.map_err(Error::io("run", &program))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let error = ["ERROR: ", "Error: "].iter().find_map(|mark| said.split_once(mark));
    Err(Error::LoadImages { message: error.map_or(&*said, |(_, it)| it).trim().to_owned() })
}

fn images_of(object: &Value) -> Vec<String> {
    let container = &object["spec"]["template"]["spec"]["containers"][0];
    let mut variables = container["env"].as_array().into_iter().flatten();
    let runner = variables.find(|it| it["name"] == "RUNNER_POD_IMAGE").map(|it| &it["value"]);
    // `data.image` is the shell image, in a ConfigMap.
    let all = [&container["image"], &object["data"]["image"]].into_iter().chain(runner);
    all.filter_map(Value::as_str).map(str::to_owned).collect()
}
