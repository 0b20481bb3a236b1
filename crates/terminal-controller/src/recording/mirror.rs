//! Passing a Terminal's output to its watchers, as it is printed.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::AttachParams};
use nigari_api::terminal::{CONTAINER, Side, TerminalSpec};
use nigari_kube_ext::garden::failure::{Failure, call};
use nigari_recordings::Watchers;
use tokio::{io::AsyncReadExt, time::sleep};

use super::is_watched;
use crate::context::Context;

const BUFFER: usize = 32 << 10;
const RETRY: Duration = Duration::from_millis(500);
/// A pod that is starting refuses for a while, so only this many failures in a row are shown.
const QUIET_FAILURES: u32 = 40;

/// Attaches, without a keyboard, whenever somebody watches.
pub async fn run(context: &Context, spec: &TerminalSpec, watchers: &Watchers) -> String {
    let mut names = watchers.names();
    loop {
        let _ = names.wait_for(is_watched).await;
        let keep_copying = async {
            let mut failures = 0;
            loop {
                match copy(context, spec, watchers).await {
                    Err(failure) if failures == QUIET_FAILURES => watchers
                        .show(format!("\r\n[nigari] No output yet: {failure}\r\n").as_bytes()),
                    Err(_) => {}
                    Ok(()) => failures = 0,
                }
                failures += 1;
                sleep(RETRY).await;
            }
        };
        tokio::select! {
            () = keep_copying => {}
            _ = async { names.wait_for(|names| !is_watched(names)).await.is_ok() } => {}
        }
    }
}

async fn copy(context: &Context, spec: &TerminalSpec, watchers: &Watchers) -> Result<(), Failure> {
    let host = context.reach(spec, Side::Host).await?;
    let pods = Api::<Pod>::namespaced(host.client, spec.namespace(Side::Host));
    let params = AttachParams::default()
        .container(CONTAINER)
        .tty(true)
        .stderr(false)
        .max_stdout_buf_size(BUFFER);
    let mut attached = call("attach to the shell", pods.attach(&spec.name(""), &params)).await?;
    let mut output = attached.stdout().ok_or(Failure::Other("the pod has no output".into()))?;
    let mut buffer = vec![0; BUFFER];
    while let Ok(length @ 1..) = output.read(&mut buffer).await {
        watchers.show(&buffer[..length]);
    }
    Ok(())
}
