//! Gives the notifiers the Terraform controller's scope. Neither imports the other.

use nigari_notify::Settings;
use nigari_terraform_controller::Handle;
use url::Url;

/// Serves the `Notifier` objects in the controller's namespaces, until it is dropped.
pub async fn serve_notifiers(controller: Handle, console_url: Option<Url>) {
    let (cluster, behaviour) = controller.scope();
    let settings = Settings {
        cluster: cluster.clone(),
        label_selector: behaviour.label_selector.clone(),
        shard: behaviour.shard.clone(),
        egress: controller.egress(),
        console_url,
    };
    controller.until_usable().await;
    nigari_notify::run(settings).await;
}
