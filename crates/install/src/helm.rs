//! Runs the pinned Helm on the embedded chart.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nigari_base::text::read_text;
use nigari_tools::{
    Progress,
    tools::{Set, Tools},
};
use tempfile::TempDir;
use tokio::{process::Command, time::timeout};

use crate::{
    Error, RELEASE, chart,
    options::{InstallOptions, Target},
};

/// Helm's time limit, on top of `--timeout`. Generous, since killing it leaves a release pending.
const HELM_LIMIT: Duration = Duration::from_mins(5);
/// Helm keeps a release, with its values, in one Secret, which holds 1 MiB compressed.
const MAX_VALUES_MIB: u64 = 8;
/// We apply the CRDs ourselves, which needs no pod and no image.
pub const WITHOUT_CRD_JOB: &str = "--set=installCRDs=false";

/// Runs Helm on one release.
pub struct Helm<'a> {
    program: PathBuf,
    target: &'a Target,
}

/// The chart and the user's values, on disk for as long as this lives.
pub struct Inputs {
    _dir: TempDir,
    args: Vec<OsString>,
    /// Each copy of a values file and its original path, for error messages.
    copies: Vec<(PathBuf, PathBuf)>,
}

impl Inputs {
    pub fn gather(options: &InstallOptions) -> Result<Self, Error> {
        let dir =
            TempDir::new().map_err(Error::io("create a directory in", std::env::temp_dir()))?;
        let chart = dir.path().join("chart");
        chart::unpack(&chart)?;
        let (mut args, mut copies) = (vec![chart.into()], Vec::new());
        // Helm runs more than once, and a pipe can be read only once.
        for (index, file) in options.values.iter().enumerate() {
            let source = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
            let values = File::open(source).and_then(|it| read_text(it, MAX_VALUES_MIB));
            let values = values.map_err(Error::io("read the values in", file))?;
            let copy = dir.path().join(format!("{index}.yaml"));
            fs::write(&copy, values).map_err(Error::io("write", &copy))?;
            args.extend(["--values".into(), copy.clone().into()]);
            copies.push((copy, file.clone()));
        }
        args.extend(options.set.iter().map(|pair| format!("--set={pair}").into()));
        args.extend(options.terminals.then(|| "--set=terminals.enabled=true".into()));
        Ok(Self { _dir: dir, args, copies })
    }
}

impl<'a> Helm<'a> {
    pub async fn new(target: &'a Target, progress: Progress<'_>) -> Result<Self, Error> {
        let tools = Tools::ensure(Set::Helm, progress).await.map_err(Error::Tools)?;
        Ok(Self { program: tools.path("helm").map_err(Error::Tools)?, target })
    }

    /// The manifests, made without a cluster.
    pub async fn template(&self, inputs: &Inputs, flags: &[&str]) -> Result<String, Error> {
        self.run("template", &[&[RELEASE], flags].concat(), Some(inputs)).await
    }

    /// Installs or upgrades the release, with these values alone. Does not wait for pods.
    pub async fn upgrade(&self, inputs: &Inputs) -> Result<(), Error> {
        let mut flags =
            vec![RELEASE, "--install", "--create-namespace", "--reset-values", WITHOUT_CRD_JOB];
        // Helm 4 refuses to overwrite fields that `kubectl scale` or `edit` changed. A Helm 3 from
        // `PATH` lacks this flag.
        if !self.run("version", &["--short"], None).await?.starts_with("v3.") {
            flags.push("--force-conflicts");
        }
        self.run("upgrade", &flags, Some(inputs)).await.map(drop)
    }

    /// The release's manifests as they were applied, if there is a release.
    pub async fn installed(&self) -> Result<Option<String>, Error> {
        match self.run("get", &["manifest", RELEASE], None).await {
            Err(Error::Helm { message, .. }) if message.contains("release: not found") => Ok(None),
            result => result.map(Some),
        }
    }

    /// Removes the release, and waits until its objects are gone.
    pub async fn uninstall(&self) -> Result<(), Error> {
        let limit = format!("--timeout={}ms", self.target.timeout.as_millis());
        self.run("uninstall", &[RELEASE, "--wait", &limit], None).await.map(drop)
    }

    async fn run(
        &self,
        command: &'static str,
        args: &[&str],
        inputs: Option<&Inputs>,
    ) -> Result<String, Error> {
        let Target { namespace, kubeconfig, context, timeout: wait } = self.target;
        let mut helm = Command::new(&self.program);
        helm.arg(command).arg(format!("--namespace={namespace}"));
        // These would send Helm to another cluster than the one that our own client talks to.
        helm.env_remove("HELM_KUBECONTEXT").env_remove("HELM_KUBEAPISERVER");
        if let Some(file) = kubeconfig {
            helm.arg("--kubeconfig").arg(file);
        }
        helm.args(context.iter().map(|name| format!("--kube-context={name}")));
        // The release name goes before the chart. Our flags go last, to override the user's.
        let (words, flags): (Vec<&str>, Vec<&str>) =
            args.iter().partition(|arg| !arg.starts_with('-'));
        helm.args(words).args(inputs.iter().flat_map(|inputs| &inputs.args)).args(flags);

        let limit = HELM_LIMIT.saturating_add(*wait);
        let ended = timeout(limit, helm.stdin(Stdio::null()).kill_on_drop(true).output())
            .await
            .map_err(|_| Error::HelmTimeout { command, limit })?;
        let output = ended.map_err(Error::io("run", &self.program))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let mut message = error_message(&String::from_utf8_lossy(&output.stderr));
        for (copy, name) in inputs.iter().flat_map(|inputs| &inputs.copies) {
            message = message.replace(&*copy.to_string_lossy(), &name.to_string_lossy());
        }
        message = Vec::from_iter(message.lines().map(chart::with_suggestion)).join("\n");
        if message.is_empty() {
            message = output.status.to_string();
        }
        Err(Error::Helm { command, message })
    }
}

/// Helm's error, without its advice about a flag that we lack.
fn error_message(stderr: &str) -> String {
    let error = stderr.split_once("Error: ").map_or(stderr, |(_, rest)| rest);
    error.split("Use --debug flag").next().unwrap_or(error).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn a_values_file_without_an_end_is_refused() {
        let command = InstallOptions::augment_args(clap::Command::new("install"));
        let given = command.get_matches_from(["install", "-f", "/dev/zero"]);
        let error = Inputs::gather(&InstallOptions::from_arg_matches(&given).unwrap()).err();
        assert_eq!(
            nigari_base::errors::error_chain(&error.unwrap()),
            "failed to read the values in /dev/zero: it is larger than 8 MiB"
        );
    }
}
