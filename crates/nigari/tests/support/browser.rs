//! Real Chromium, by way of ChromeDriver, and the console for it to visit.

mod audit;

use std::{path::Path, process::Stdio, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::{LIMIT, NIGARI, command, eventually, tools};

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";
/// An expression for a promise of the sealed login that the page keeps.
pub const KEPT_LOGIN: &str = "new Promise(found => indexedDB.open('nigari.login').onsuccess = ({ target }) => {
    target.result.transaction('nigari.login').objectStore('nigari.login').get('nigari.login').onsuccess = it => found(it.target.result ?? '')
})";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// The first line of its output that has `marker`, from there on.
pub async fn announced(child: &mut Child, marker: &str) -> String {
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    loop {
        let line =
            timeout(LIMIT, lines.next_line()).await.unwrap().unwrap().expect("it has stopped");
        if let Some(start) = line.find(marker) {
            return line[start..].to_owned();
        }
    }
}

/// `nigari console` with these flags, and the address that it prints.
pub async fn console(kubeconfig: &Path, flags: &str) -> (Child, String) {
    let mut console = command(NIGARI);
    console.env("KUBECONFIG", kubeconfig).stderr(Stdio::inherit());
    let mut child = console.arg("console").args(flags.split_whitespace()).spawn().unwrap();
    let url = announced(&mut child, "http://").await;
    (child, url)
}

pub struct Browser {
    http: reqwest::Client,
    session: String,
    driver: Child,
    _home: TempDir,
}

impl Browser {
    /// `None`, having said so, where there is no ChromeDriver. That fails under `CI=true`.
    pub async fn start() -> Option<Self> {
        tools().await;
        let home = tempfile::tempdir().unwrap();
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        let Ok(mut driver) = driver.stdout(Stdio::piped()).stderr(Stdio::null()).spawn() else {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "chromedriver is not on PATH");
            std::io::Write::write_all(
                &mut std::io::stderr(),
                b"SKIPPED a test of the console: it needs chromium and chromedriver\n",
            )
            .unwrap();
            return None;
        };
        let port = announced(&mut driver, "successfully on port ")
            .await
            .replace(|it: char| !it.is_ascii_digit(), "");
        let mut flags = Vec::from_iter(
            "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
             --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1400,900"
                .split(' '),
        );
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let http = reqwest::Client::builder().no_proxy().timeout(LIMIT).build().unwrap();
        let mut browser =
            Self { http, session: format!("http://127.0.0.1:{port}/session"), driver, _home: home };
        let wanted = json!({ "acceptInsecureCerts": true, "timeouts": { "script": LIMIT.as_millis() }, "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let made =
            browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await.unwrap();
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        Some(browser)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let answer = self
            .http
            .post(format!("{}{path}", self.session))
            .body(body.to_string())
            .send()
            .await
            .unwrap();
        let is_success = answer.status().is_success();
        let value =
            serde_json::from_slice::<Value>(&answer.bytes().await.unwrap()).unwrap()["value"]
                .take();
        if is_success { Ok(value) } else { Err(value) }
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await.unwrap();
    }

    /// The value of a JavaScript expression, once any promise has settled.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
            .unwrap_or_else(|error| error)
    }

    /// The status of a POST to the console's API with the page's login.
    pub async fn status_of_post(&self, path: &str, body: Value) -> Value {
        let headers = json!({ "content-type": "application/json", "nigari-method": "POST" });
        let request = format!(
            "{{ method: 'POST', headers: {headers}, body: sealed + '\\n' + JSON.stringify({body}) }}"
        );
        self.evaluate(&format!(
            "{KEPT_LOGIN}.then(sealed => fetch('/api/{path}', {request})).then(it => it.status)"
        ))
        .await
    }

    /// Ends the page's login at another replica, and leaves the page as it is.
    pub async fn log_out_at(&self, origin: &str) {
        let cookies = self
            .post("/goog/cdp/execute", json!({ "cmd": "Storage.getCookies", "params": {} }))
            .await
            .unwrap();
        let key = cookies["cookies"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "nigari-key")
            .unwrap();
        let request = self
            .http
            .post(format!("{origin}/api/session"))
            .header("origin", origin)
            .header("nigari-method", "DELETE");
        let request =
            request.header("cookie", format!("nigari-key={}", key["value"].as_str().unwrap()));
        let sealed = self.evaluate(KEPT_LOGIN).await;
        request
            .body(format!("{}\n", sealed.as_str().unwrap()))
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
    }

    pub async fn text(&self) -> String {
        self.evaluate("document.body.innerText")
            .await
            .as_str()
            .unwrap_or_default()
            .replace('\u{a0}', " ")
    }

    /// Waits until the page shows `wanted`, and returns all that it shows.
    pub async fn until(&self, wanted: &str) -> String {
        let mut shown = String::new();
        let wait = async {
            while !shown.contains(wanted) {
                sleep(Duration::from_millis(100)).await;
                shown = self.text().await;
            }
        };
        if timeout(LIMIT, wait).await.is_err() {
            panic!(
                "timed out waiting for {wanted:?} in:\n{shown}\n{:?}",
                self.post("/se/log", json!({ "type": "browser" })).await
            );
        }
        shown
    }

    pub async fn until_true(&self, expression: &str) {
        eventually(expression, async || (self.evaluate(expression).await == true).then_some(()))
            .await;
    }

    async fn use_element(&self, xpath: &str, action: &str, body: Value) {
        eventually(&format!("{xpath} takes a {action}"), async || {
            let found =
                self.post("/element", json!({ "using": "xpath", "value": xpath })).await.ok()?;
            self.post(&format!("/element/{}/{action}", found[ELEMENT].as_str()?), body.clone())
                .await
                .ok()
        })
        .await;
    }

    /// Clicks the last button or link that has this text.
    pub async fn click(&self, text: &str) {
        let xpath = format!(
            "(//*[self::button[not(@disabled)] or self::a][contains(., '{text}')])[last()]"
        );
        self.use_element(&xpath, "click", json!({})).await;
    }

    pub async fn fill(&self, field: &str, text: &str) {
        self.use_element(&format!("//input[@name='{field}']"), "value", json!({ "text": text }))
            .await;
    }

    pub async fn choose(&self, field: &str, value: &str) {
        let option = format!("//select[@name='{field}']/option[.='{value}']");
        self.use_element(&option, "click", json!({})).await;
    }

    pub async fn back(&self) {
        self.post("/back", json!({})).await.unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.post("/actions", json!({ "actions": [keyboard] })).await.unwrap();
    }

    pub async fn resize(&self, width: u32, height: u32) {
        self.post("/window/rect", json!({ "width": width, "height": height })).await.unwrap();
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        let order = json!({ "cmd": command, "params": parameters });
        self.post("/goog/cdp/execute", order).await.unwrap()
    }

    async fn photograph(&self, name: &str) {
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{name}.png"));
        std::fs::write(file, STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// Fails if a script has thrown, or the content security policy has refused something.
    /// Leaves a picture of the page in `target/tmp`.
    pub async fn finish(self, name: &str) {
        self.photograph(name).await;
        let log = self.post("/se/log", json!({ "type": "browser" })).await.unwrap();
        let errors =
            Vec::from_iter(log.as_array().unwrap().iter().filter(|it| it["source"] != "network"));
        assert!(errors.is_empty(), "{errors:#?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self
            .driver
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .map(|group| kill_process_group(group, Signal::KILL));
    }
}
