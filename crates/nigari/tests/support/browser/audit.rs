//! Checking a page with axe-core, in both themes and at two widths.

use std::{fs, path::Path};

use nigari_testbed::npm;
use serde_json::json;
use tokio::sync::OnceCell;

use super::Browser;

const PHONE_PIXELS: u32 = 360;
const FAULTS: &str = "axe.run({ resultTypes: ['violations'] }).then(({ violations }) => {
    const faults = violations.flatMap(({ id, nodes }) => nodes.map(it => `${id}: ${it.html} ${it.failureSummary}`));
    const { scrollWidth, clientWidth } = document.documentElement;
    return faults.concat(scrollWidth > clientWidth ? [`${scrollWidth} pixels do not fit in ${clientWidth}`] : []);
})";

/// The script, as `support/axe/` pins it.
async fn axe() -> &'static str {
    static SCRIPT: OnceCell<String> = OnceCell::const_new();
    let fetch = async || {
        let pins = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/support/axe");
        let copy = tempfile::tempdir().unwrap();
        npm::install_copy(&pins, copy.path()).await.unwrap();
        fs::read_to_string(copy.path().join("node_modules/axe-core/axe.min.js")).unwrap()
    };
    SCRIPT.get_or_init(fetch).await
}

impl Browser {
    /// Fails if axe-core finds a fault or the page scrolls sideways: light on a desktop, and dark on a
    /// phone. Leaves pictures of both themes at both widths in `target/tmp`.
    pub async fn audit(&self, name: &str) {
        if self.evaluate("!window.axe").await == true {
            self.devtools("Runtime.evaluate", json!({ "expression": axe().await })).await;
        }
        for (width, themes) in [(0, ["dark", "light"]), (PHONE_PIXELS, ["light", "dark"])] {
            let screen = json!({ "width": width, "height": width * 2, "deviceScaleFactor": 1, "mobile": false });
            self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
            for theme in themes {
                self.evaluate(&format!("document.documentElement.dataset.theme = '{theme}'")).await;
                let device = if width == 0 { "desktop" } else { "phone" };
                self.photograph(&format!("{name}-{device}-{theme}")).await;
            }
            let faults = self.evaluate(FAULTS).await;
            assert!(faults == json!([]), "{name}, {}: {faults:#}", themes[1]);
        }
        self.devtools("Emulation.clearDeviceMetricsOverride", json!({})).await;
    }
}
