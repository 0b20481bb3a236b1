//! What is sent, in each service's form. Users' text goes only where the service reads no markup.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use nigari_api::{
    names::is_name,
    notifier::{NEWS, News, Service, Topic},
};
use nigari_base::text::shorten;
use serde_json::{Value, json};
use url::Url;

/// Slack's limits for a header and for a section.
const MAX_TITLE_BYTES: usize = 150;
const MAX_TEXT_BYTES: usize = 3000;
const MAX_NAMED: usize = 8;

/// One Event with news.
pub(crate) struct Item {
    /// Its resourceVersion.
    pub version: u128,
    pub news: News,
    at: Timestamp,
    kind: String,
    namespace: String,
    name: String,
    reason: String,
    summary: String,
}

impl Item {
    pub fn of(event: &Event) -> Option<Self> {
        Some(Self {
            version: event.resource_version()?.parse().ok()?,
            news: serde_json::from_str(event.annotations().get(NEWS)?).ok()?,
            at: event.creation_timestamp()?.0,
            kind: event.involved_object.kind.clone()?,
            namespace: event.namespace()?,
            name: event.involved_object.name.clone().filter(|it| is_name(it))?,
            reason: event.reason.clone()?,
            summary: event.message.clone()?,
        })
    }

    fn link(&self, console: Option<&Url>) -> Option<Url> {
        let Self { namespace, name, .. } = self;
        let path = match (self.kind.as_str(), self.news.topic) {
            ("AccessRequest", _) => format!("/access/{namespace}"),
            ("TerraformSet", _) => format!("/sets/{namespace}/{name}"),
            (_, Topic::PlanWaits | Topic::PlanDenied) => {
                format!("/objects/{namespace}/{name}/plan")
            }
            _ => format!("/objects/{namespace}/{name}/runs"),
        };
        console?.join(&path).ok()
    }

    fn command(&self) -> String {
        let verb = if self.kind == "TerraformSet" { "describe set" } else { "describe" };
        let general = || format!("nigari {verb} {} -n {}", self.name, self.namespace);
        // Anybody who may create Events can write it.
        let is_plain = |it: &String| {
            it.starts_with("nigari ")
                && it.chars().all(|it| it.is_ascii_alphanumeric() || " -_.=/:@".contains(it))
        };
        self.news.command.clone().filter(is_plain).unwrap_or_else(general)
    }

    /// The lines below its summary.
    fn facts(&self) -> String {
        let part = |key: &str| match key {
            "authors" => "Written by",
            "approvers" => "Approved by",
            "mayApprove" => "May approve",
            _ => "Asked for by",
        };
        let people = self
            .news
            .people
            .iter()
            .map(|(key, names)| format!("{}: {}", part(key), names.join(", ")));
        let reasons = self.news.reasons.iter().map(|(user, why)| format!("{user} says: {why}"));
        let revision = self.news.revision.iter().map(|it| format!("Revision: {it}"));
        Vec::from_iter(people.chain(reasons).chain(revision).chain([self.command()])).join("\n")
    }

    fn as_json(&self, console: Option<&Url>) -> Value {
        let News { topic, revision, plan, people, reasons, .. } = &self.news;
        json!({
            "type": topic, "timestamp": self.at, "kind": self.kind, "namespace": self.namespace, "name": self.name,
            "reason": self.reason, "summary": self.summary, "revision": revision, "plan": plan, "people": people,
            "reasons": reasons, "command": self.command(), "link": self.link(console).map(String::from),
        })
    }
}

fn words(topic: Topic) -> &'static str {
    match topic {
        Topic::Failed => "Failed",
        Topic::PlanDenied => "A plan is denied",
        Topic::AccessRequested => "Access was asked for",
        Topic::PlanWaits => "A plan waits",
        Topic::StageWaits => "A stage waits",
        Topic::DriftFound => "Drift was found",
        Topic::Applied => "Applied",
    }
}

/// A line for each topic, the gravest first.
fn digest(items: &[Item]) -> String {
    let mut by_topic = BTreeMap::<Topic, Vec<&str>>::new();
    items.iter().for_each(|it| by_topic.entry(it.news.topic).or_default().push(&it.name));
    let line = |(topic, names): (Topic, Vec<&str>)| {
        let named =
            Vec::from_iter(names.iter().take(MAX_NAMED).map(|it| shorten(it, 48))).join(", ");
        let more = names
            .len()
            .checked_sub(MAX_NAMED)
            .filter(|it| *it > 0)
            .map(|it| format!(" and {it} more"));
        format!("{} ({}): {named}{}", words(topic), names.len(), more.unwrap_or_default())
    };
    Vec::from_iter(by_topic.into_iter().map(line)).join("\n")
}

/// The message for one item, or a digest of several. They are of one namespace.
pub(crate) fn body(service: Service, items: &[Item], console: Option<&Url>) -> Value {
    let namespace = items.first().map_or("", |it| &it.namespace);
    let (title, texts, link) = match items {
        [only] => (
            format!("{}: {namespace}/{}", words(only.news.topic), only.name),
            [only.summary.clone(), only.facts()],
            only.link(console),
        ),
        _ => (
            format!("{} events in {namespace}", items.len()),
            [digest(items), format!("nigari get -n {namespace}")],
            console.and_then(|it| it.join(&format!("/?namespace={namespace}")).ok()),
        ),
    };
    let (title, texts) =
        (shorten(&title, MAX_TITLE_BYTES), texts.map(|it| shorten(&it, MAX_TEXT_BYTES)));
    match (service, items) {
        (Service::Slack, _) => slack(&title, &texts, link),
        (Service::Teams, _) => teams(&title, &texts, link),
        (Service::Webhook, [only]) => only.as_json(console),
        (Service::Webhook, _) => json!({
            "type": "Digest", "timestamp": items.last().map(|it| it.at), "namespace": namespace, "summary": texts[0],
            "link": link.map(String::from), "events": Vec::from_iter(items.iter().map(|it| it.as_json(console))),
        }),
    }
}

fn slack(title: &str, texts: &[String], link: Option<Url>) -> Value {
    let plain = |text: &str| json!({ "type": "plain_text", "text": text, "emoji": false });
    let mut blocks = vec![json!({ "type": "header", "text": plain(title) })];
    blocks.extend(
        texts
            .iter()
            .filter(|it| !it.is_empty())
            .map(|it| json!({ "type": "section", "text": plain(it) })),
    );
    // A button would need an app that answers its clicks.
    let link = link.map(|url| json!({ "type": "mrkdwn", "text": format!("<{url}|Open in Nigari>"), "verbatim": true }));
    blocks.extend(link.map(|it| json!({ "type": "context", "elements": [it] })));
    // `text` is read as markup. The title has only our words and names of objects.
    json!({ "text": title, "blocks": blocks, "unfurl_links": false })
}

fn teams(title: &str, texts: &[String], link: Option<Url>) -> Value {
    // A TextBlock would read Markdown, and a TextRun does not.
    let line = |text: &str, weight: &str| json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text, "weight": weight }] });
    let lines = texts
        .iter()
        .flat_map(|it| it.lines())
        .filter(|it| !it.is_empty())
        .take(40)
        .map(|it| line(it, "Default"));
    let actions = link.map(
        |url| json!({ "type": "Action.OpenUrl", "title": "Open in Nigari", "url": url.as_str() }),
    );
    let card = json!({
        "type": "AdaptiveCard", "version": "1.4",
        "body": Vec::from_iter([line(title, "Bolder")].into_iter().chain(lines)),
        "actions": Vec::from_iter(actions),
    });
    json!({ "type": "message", "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }] })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `type` of each object whose `text` holds `wanted`.
    fn holders(value: &Value, wanted: &str) -> Vec<String> {
        let own = value["text"]
            .as_str()
            .filter(|it| it.contains(wanted))
            .map(|_| value["type"].to_string());
        let inner = value
            .as_array()
            .into_iter()
            .flatten()
            .chain(value.as_object().into_iter().flat_map(|it| it.values()));
        own.into_iter().chain(inner.flat_map(|it| holders(it, wanted))).collect()
    }

    #[test]
    fn users_text_stands_only_where_no_markup_is_read() {
        let text = "<!channel> *[x](http://evil)* <at>all</at>";
        let item = Item {
            version: 1,
            news: News::of(Topic::Failed, &BTreeMap::new()).naming("authors", [text.to_owned()]),
            at: Timestamp::UNIX_EPOCH,
            kind: "Terraform".into(),
            namespace: "team".into(),
            name: "app".into(),
            reason: "X".into(),
            summary: text.into(),
        };
        let (items, console) = ([item], "https://n.example.com".parse().ok());
        for (service, kind) in [(Service::Slack, "\"plain_text\""), (Service::Teams, "\"TextRun\"")]
        {
            let sent = body(service, &items, console.as_ref());
            assert_eq!(holders(&sent, text), [kind; 2]);
            assert!(sent.to_string().contains("https://n.example.com/objects/team/app/runs"));
        }
    }
}
