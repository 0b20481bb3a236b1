//! Writes `spec.approvePlan` into `Terraform` manifests, and strips it for fingerprints, so that
//! committing an approval does not change the inputs of the approved plan.
//!
//! The text is edited in place, so every other byte is kept.

use std::{ops::Range, path::Path};

use granit_parser::{Event, Parser, Span, StructureStyle};

const GROUP: &str = "infra.contrib.fluxcd.io";
const MAX_MANIFEST_BYTES: u64 = 8 << 20;
/// Deep enough for `items[].spec.approvePlan`.
const DEPTH: usize = 4;

/// Whether a file is YAML or JSON that OpenTofu does not load by itself.
pub(super) fn may_be_manifest(file: &Path, size: u64) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    size <= MAX_MANIFEST_BYTES
        && ends(&[".yaml", ".yml", ".json"])
        && !ends(&[".tf.json", ".tofu.json", ".tfvars.json"])
}

/// `text` as it would be without any approval; `None` if it holds no `Terraform` manifest.
pub(super) fn without_approvals(text: &str) -> Option<String> {
    if !text.contains(GROUP) {
        return None;
    }
    let body = text.strip_prefix('\u{feff}').unwrap_or(text);
    let documents = parse(body)?;
    let manifests: Vec<&Node> =
        documents.iter().flat_map(Node::objects).filter(|node| node.is_terraform()).collect();
    if manifests.is_empty() {
        return None;
    }
    let mut kept = text[..text.len() - body.len()].to_owned();
    let mut position = 0;
    for cut in manifests.iter().filter_map(|manifest| approval_in(body, manifest)) {
        kept.push_str(body.get(position..cut.start)?);
        position = cut.end;
    }
    kept.push_str(body.get(position..)?);
    // Adding a last line to a file without a final line break also adds a break before it.
    let unended = kept.strip_suffix("\r\n").or_else(|| kept.strip_suffix('\n'));
    Some(unended.unwrap_or(&kept).to_owned())
}

/// `text` with `plan` approved in the manifest of one object, or why that cannot be done.
///
/// Falls back to a manifest without a namespace.
pub fn with_approval(
    text: &str,
    namespace: &str,
    name: &str,
    plan: &str,
) -> Result<String, String> {
    let body = text.strip_prefix('\u{feff}').unwrap_or(text);
    let documents = parse(body).ok_or("it is not valid YAML")?;
    let manifests_in = |namespace: &str| -> Vec<&Node> {
        let is_it =
            |(_, it): (_, &Node)| it.field("name") == name && it.field("namespace") == namespace;
        let all = documents.iter().flat_map(Node::objects);
        all.filter(|node| node.is_terraform() && node.entry("metadata").is_some_and(is_it))
            .collect()
    };
    let found = Some(manifests_in(namespace)).filter(|found| !found.is_empty());
    let spec = match found.unwrap_or_else(|| manifests_in(""))[..] {
        [manifest] => manifest.entry("spec").map(|(_, spec)| spec),
        [] => return Err(format!("it has no Terraform {namespace}/{name}")),
        _ => return Err(format!("it has several manifests for {name}")),
    };
    let edit =
        spec.and_then(|spec| approving_edit(body, spec, &serde_json::json!(plan).to_string()));
    let (range, written) = edit.ok_or("its spec is laid out unusually; set approvePlan by hand")?;
    Ok([&text[..text.len() - body.len() + range.start], &written, &body[range.end..]].concat())
}

fn approving_edit(text: &str, spec: &Node, quoted: &str) -> Option<(Range<usize>, String)> {
    match (spec.entry("approvePlan"), spec) {
        (Some((Node::Scalar { at: key, .. }, Node::Scalar { at, .. })), _)
            if at.is_empty() || at.start <= key.end =>
        {
            let colon = key.end + text[key.end..].find(':')? + 1;
            Some((colon..colon, format!(" {quoted}")))
        }
        (Some((Node::Scalar { at: key, .. }, Node::Scalar { at, .. })), _) => {
            (!text[key.end..at.end].contains('\n')).then(|| (at.clone(), quoted.to_owned()))
        }
        (None, Node::Mapping { flow, children }) => {
            let Node::Scalar { at, .. } = children.first()? else { return None };
            if *flow {
                return Some((at.start..at.start, format!("\"approvePlan\": {quoted}, ")));
            }
            // Above any comment that belongs to the first key.
            let mut line = text[..at.start].rfind('\n')? + 1;
            let indent = &text[line..at.start];
            while let Some(above) = text[..line - 1].rfind('\n').map(|end| end + 1)
                && text[above..line].trim_start().starts_with('#')
            {
                line = above;
            }
            let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
            Some((line..line, format!("{indent}approvePlan: {quoted}{end}")))
        }
        _ => None,
    }
}

/// The bytes that were added to `text` to give this manifest its approval.
fn approval_in(text: &str, manifest: &Node) -> Option<Range<usize>> {
    let spec = manifest.entry("spec")?.1;
    let (Node::Scalar { at: key, .. }, Node::Scalar { at: value, .. }) =
        spec.entry("approvePlan")?
    else {
        return None;
    };
    // An absent value has an empty span, and a block scalar's takes in the line breaks after it.
    let end = if value.is_empty() { key.end } else { text.get(..value.end)?.trim_end().len() };
    let (before, after) = (text.get(..key.start)?, text.get(end..)?);

    if matches!(spec, Node::Mapping { flow: false, .. }) {
        let line_start = before.trim_end_matches(' ');
        let line_end = after.find('\n').map_or(text.len(), |newline| end + newline + 1);
        return line_start.ends_with('\n').then_some(line_start.len()..line_end);
    }
    Some(match (before.trim_end().strip_suffix(','), after.trim_start().strip_prefix(',')) {
        (Some(earlier), _) => earlier.len()..end,
        (None, Some(later)) => key.start..text.len() - later.trim_start().len(),
        (None, None) => before.trim_end().len()..text.len() - after.trim_start().len(),
    })
}

enum Node {
    Scalar {
        text: String,
        at: Range<usize>,
    },
    /// Keys and values alternate.
    Mapping {
        flow: bool,
        children: Vec<Node>,
    },
    Sequence(Vec<Node>),
    /// An alias, or a scalar with an anchor: editing it could change other values.
    Opaque,
}

impl Node {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    fn entry(&self, key: &str) -> Option<(&Node, &Node)> {
        let Self::Mapping { children, .. } = self else { return None };
        let pair = children.chunks_exact(2).find(|pair| pair[0].text() == Some(key))?;
        Some((&pair[0], &pair[1]))
    }

    fn field(&self, key: &str) -> &str {
        self.entry(key).and_then(|(_, value)| value.text()).unwrap_or_default()
    }

    /// The Kubernetes objects in a document.
    fn objects(&self) -> &[Node] {
        match self.entry("items") {
            Some((_, Self::Sequence(items))) if self.field("kind").ends_with("List") => items,
            _ => std::slice::from_ref(self),
        }
    }

    fn is_terraform(&self) -> bool {
        self.field("kind") == "Terraform"
            && self.field("apiVersion").split_once('/').is_some_and(|(group, _)| group == GROUP)
    }
}

/// The top levels of each document; `None` if the text is not YAML.
fn parse(text: &str) -> Option<Vec<Node>> {
    let mut open = vec![Node::Sequence(Vec::new())];
    for event in Parser::new_from_str(text) {
        let (event, span): (Event, Span) = event.ok()?;
        let finished = match event {
            Event::MappingStart(style, ..) => {
                let flow = style == StructureStyle::Flow;
                open.push(Node::Mapping { flow, children: Vec::new() });
                continue;
            }
            Event::SequenceStart(..) => {
                open.push(Node::Sequence(Vec::new()));
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => open.pop()?,
            Event::Scalar(text, _, 0, _) => {
                Node::Scalar { text: text.into_owned(), at: span.byte_range()? }
            }
            Event::Scalar(..) | Event::Alias(_) | Event::UnresolvedAlias(_) => Node::Opaque,
            _ => continue,
        };
        if open.len() <= DEPTH + 1
            && let Node::Mapping { children, .. } | Node::Sequence(children) = open.last_mut()?
        {
            children.push(finished);
        }
    }
    match open.pop()? {
        Node::Sequence(documents) => Some(documents),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_manifests_are_approved_or_refused_and_stay_yaml() {
        let block = "apiVersion: infra.contrib.fluxcd.io/v1alpha2\nkind: Terraform\nmetadata: {name: a}\n\
                 spec:\n  # why\n  path: x\n";
        let flow = r#"{"apiVersion":"infra.contrib.fluxcd.io/v1","kind":"Terraform","metadata":{"name":"a"},"spec":{"path":"x"}}"#;
        nigari_testing::text(
            &[block, flow, &format!("{block}  approvePlan: old # note\n")],
            |text| {
                without_approvals(text);
                if let Ok(approved) = with_approval(text, "", "a", "plan-1") {
                    let documents = parse(approved.trim_start_matches('\u{feff}')).unwrap();
                    let specs =
                        documents.iter().flat_map(Node::objects).filter_map(|it| it.entry("spec"));
                    assert!(
                        specs
                            .map(|(_, spec)| spec.field("approvePlan"))
                            .any(|plan| plan == "plan-1")
                    );
                }
            },
        );
    }
}
