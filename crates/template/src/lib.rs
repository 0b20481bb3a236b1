//! Go templates over JSON, in the two dialects that tofu-controller has and the one for sets.
//!
//! `syntax` parses a template and `execute` runs it. They replace `gtmpl_ng`'s engine, which copies
//! each value, because Sprig's `set` and `merge` change a shared dictionary in place.

mod budget;
mod execute;
mod functions;
mod literal;
mod syntax;
mod value;

use std::collections::HashMap;

use serde_json::Value;

use self::functions::Dialect;

const MAX_TEMPLATE_BYTES: usize = 1 << 20;
/// Nesting is capped, but an unoptimised build needs more stack for it than a worker has.
const STACK_BYTES: usize = 64 << 20;
/// What Go prints for a key that a map lacks.
const NO_VALUE: &str = "<no value>";

/// Opens an action in a field of a spec.
pub const INLINE_START: &str = "${{";

/// Opens an action in a set's template.
pub const MEMBER_START: &str = "<<";

/// Variables for `env`, which take precedence over this process's.
pub type Environment = HashMap<String, String>;

/// Why a template could not be rendered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The template is too large.
    #[error("it is larger than {} MiB", MAX_TEMPLATE_BYTES >> 20)]
    TooLarge,
    /// It is not valid, or calls a function that does not exist.
    #[error("{0}")]
    Syntax(String),
    /// It failed on this data, which the message may quote.
    #[error("{0}")]
    Execution(String),
    /// It printed a key that the data lacks.
    #[error("line {0} of its result prints a key that does not exist; add the key, or a default")]
    MissingKey(usize),
}

/// Renders a field of a spec: `${{ }}`, with Go's built-in functions only. Blocks.
pub fn inline(text: &str, data: &Value) -> Result<String, Error> {
    if !text.contains(INLINE_START) {
        return Ok(text.to_owned());
    }
    render("template", text, Dialect::Inline, data, &Environment::new())
}

/// Renders a file: `{{ }}`, with Sprig's functions too. Blocks.
pub fn file(name: &str, text: &str, data: &Value) -> Result<String, Error> {
    file_in(&Environment::new(), name, text, data)
}

/// As [`file`], with further environment variables.
pub fn file_in(
    environment: &Environment,
    name: &str,
    text: &str,
    data: &Value,
) -> Result<String, Error> {
    render(name, text, Dialect::File, data, environment)
}

/// Renders each of `fields`, a name and a text, with each of `rows`. They share one rendering's
/// time and memory, and `max_bytes` of output. The result has a list of fields for each row. Blocks.
pub fn members(
    fields: &[(&str, &str)],
    rows: &[&Value],
    max_bytes: usize,
) -> Result<Vec<Vec<Result<String, String>>>, Error> {
    on_own_thread(|| {
        let parsed = fields.iter().map(|(name, text)| {
            syntax::parse(text, Dialect::Member)
                .map_err(|(_, why)| Error::Syntax(format!("{name}: {why}")))
        });
        let (templates, mut bytes) = (parsed.collect::<Result<Vec<_>, _>>()?, 0);
        let render = |row: &&Value| {
            let data = value::Value::from_json(row);
            let mut rendered = Vec::new();
            for (template, (name, _)) in templates.iter().zip(fields) {
                let text = data.clone().and_then(|data| {
                    execute::execute(template, &data, &Environment::new()).map_err(|it| it.1)
                });
                bytes += text.as_ref().map_or_else(String::len, String::len);
                budget::check().map_err(|why| Error::Execution(format!("{name}: {why}")))?;
                if bytes > max_bytes {
                    let limit = max_bytes.div_ceil(1 << 20);
                    return Err(Error::Execution(format!("it gives over {limit} MiB in all")));
                }
                rendered.push(text.map_err(|why| format!("{name}: {why}")));
            }
            Ok(rendered)
        };
        rows.iter().map(render).collect()
    })
}

/// Whether [`file`] could parse this.
pub fn check_file(name: &str, text: &str) -> Result<(), Error> {
    with_parsed(name, text, Dialect::File, |_| Ok(()))
}

/// Whether this is a valid file that calls a function which Go does not have built in. Blocks.
pub fn calls_sprig(text: &str) -> bool {
    with_parsed("", text, Dialect::File, |template| Ok(template.calls_sprig)).unwrap_or(false)
}

fn render(
    name: &str,
    text: &str,
    dialect: Dialect,
    data: &Value,
    environment: &Environment,
) -> Result<String, Error> {
    let rendered = with_parsed(name, text, dialect, |template| {
        let data = value::Value::from_json(data).map_err(Error::Execution)?;
        let rendered = execute::execute(template, &data, environment);
        rendered.map_err(|problem| Error::Execution(located(name, text, problem)))
    })?;
    match rendered.lines().position(|line| line.contains(NO_VALUE)) {
        Some(index) if !text.contains(NO_VALUE) => Err(Error::MissingKey(index + 1)),
        _ => Ok(rendered),
    }
}

fn with_parsed<T: Send>(
    name: &str,
    text: &str,
    dialect: Dialect,
    work: impl FnOnce(&syntax::Template) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    if text.len() > MAX_TEMPLATE_BYTES {
        return Err(Error::TooLarge);
    }
    let source = if dialect == Dialect::File { text.trim_start_matches('\u{feff}') } else { text };
    on_own_thread(|| {
        let parsed = syntax::parse(source, dialect);
        work(&parsed.map_err(|problem| Error::Syntax(located(name, text, problem)))?)
    })
}

/// A new thread has its own `budget`.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let ended = thread.ok().and_then(|thread| thread.join().ok());
        ended.unwrap_or(Err(Error::Execution("the template engine failed".to_owned())))
    })
}

fn located(name: &str, text: &str, (bytes_left, why): (usize, String)) -> String {
    let before = text.bytes().take(text.len().saturating_sub(bytes_left));
    format!("{name}:{}: {why}", before.filter(|byte| *byte == b'\n').count() + 1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_dollar_braces_open_an_inline_action() {
        let data = json!({ "a": { "b": "${{ .c }}", "n": 3 } });
        let text = r#"{{ x }} {${{ .a.b }}} ${{ printf "%d}}" .a.n }}${{ if .a.z }}z${{ end }}"#;
        assert_eq!(inline(text, &data).unwrap(), "{{ x }} {${{ .c }}} 3}}");
    }

    #[test]
    fn a_missing_key_is_an_error_unless_it_has_a_default() {
        assert!(matches!(inline("\n${{ .a.b }}", &json!({})), Err(Error::MissingKey(2))));
        assert_eq!(file("f", r#"{{ .a | default "x" }}"#, &json!({})).unwrap(), "x");
    }

    /// Each template is followed by what Go 1.26 gives with Sprig 3.3.0, or `null` if that fails.
    const AS_IN_GO: &str = include_str!("as-in-go.txt");

    fn cases() -> Vec<[&'static str; 2]> {
        Vec::from_iter(AS_IN_GO.lines()).as_chunks().0.to_vec()
    }

    fn data() -> Value {
        json!({ "m": { "b": 2, "a": [1, "<"], "c": null } })
    }

    #[test]
    fn a_file_renders_as_in_go_with_sprig() {
        assert!(cases().len() > 50);
        let differences = cases().into_iter().filter_map(|[template, expected]| {
            let (found, expected) =
                (file("f", template, &data()), expected.parse::<Value>().unwrap());
            (json!(found.as_ref().ok()) != expected)
                .then(|| format!("{template}\n  Go:   {expected}\n  here: {found:?}\n"))
        });
        let differences = String::from_iter(differences);
        assert!(differences.is_empty(), "{differences}");
    }

    #[test]
    fn each_documented_function_exists_in_files_but_not_inline() {
        let manual = include_str!("../../../docs/templates.md");
        let table = manual.split("| Kind | Functions |").nth(1).unwrap().split("\n\n").next();
        let names = Vec::from_iter(table.unwrap().split('`').skip(1).step_by(2));
        assert!(names.len() > 200);
        for name in names.into_iter().filter(|name| *name != "slice") {
            assert!(calls_sprig(&format!("{{{{ {name} }}}}")), "{name}");
            let error = inline(&format!("${{{{ {name} }}}}"), &data()).unwrap_err();
            assert_eq!(error.to_string(), format!("template:1: there is no function {name}"));
        }
        assert!(!calls_sprig("{{ len . }}"));
    }

    #[test]
    fn what_differs_from_go_is_as_the_manual_says() {
        let environment = Environment::from([("REGION".to_owned(), "eu".to_owned())]);
        let text = r#"{{ .n }} {{ eq .n 1000000 }} {{ printf "%d" .n }} {{ env "REGION" }}"#;
        let rendered = file_in(&environment, "f", text, &json!({ "n": 1_000_000 })).unwrap();
        assert_eq!(rendered, "1000000 true 1000000 eu");
        let error = file("f", "\n{{ genPrivateKey \"rsa\" }}", &data()).unwrap_err().to_string();
        assert!(error.starts_with("f:2: genPrivateKey:") && error.contains("tls_private_key"));
    }

    #[test]
    fn a_template_that_exceeds_a_limit_is_stopped() {
        let doubled = |start: &str, step: &str| {
            format!("{{{{ $a := {start} }}}}{{{{ range 200 }}}}{{{{ $a = {step} }}}}{{{{ end }}}}")
        };
        for (template, limit) in [
            (r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#.to_owned(), "deep"),
            (r#"{{ range 9999 }}{{ repeat 9999 "x" }}{{ end }}"#.to_owned(), "4 MiB"),
            (r#"{{ set .m "m" .m | toJson }}"#.to_owned(), "contains itself"),
            (r#"{{ set .m "m" .m }}"#.to_owned(), "contains itself"),
            (format!("{{{{ {}", "(".repeat(9999)), "deep"),
            (doubled("list", "list $a"), "deep"),
            (doubled("list 1", "concat $a $a"), "items"),
            (doubled("1", "cat $a $a"), "4 MiB"),
            (doubled("1", r#"repeat 4000000 "x""#), "256 MiB"),
        ] {
            let error = file("f", &template, &data()).unwrap_err().to_string();
            assert!(error.contains(limit), "{template}: {error}");
        }
        let loops = "${{ range 9999 }}${{ range 9999 }}${{ end }}${{ end }}";
        assert!(matches!(inline(loops, &json!({})), Err(Error::Execution(_))));
    }

    #[test]
    fn no_fuzzed_template_breaks_the_engine() {
        let is_quick_and_local = |it: &&str| {
            !["Host", "derive", "bcrypt", "htpasswd"].iter().any(|name| it.contains(name))
        };
        let samples =
            Vec::from_iter(cases().into_iter().map(|it| it[0]).filter(is_quick_and_local));
        nigari_testing::text(&samples, |text| {
            let complaint = file("f", text, &data()).err().map(|error| error.to_string());
            assert_ne!(complaint.as_deref(), Some("the template engine failed"), "{text}");
        });
    }

    #[test]
    fn fuzzed_text_around_an_action_stays_as_it_is() {
        nigari_testing::text(&[r#"a {{ .b }} {"c": `d`} ${{ printf "%d}}" .n }}"#], |text| {
            let rendered = inline(&format!("{text} ${{{{ .n }}}}"), &json!({ "n": 1 }));
            if !text.contains(INLINE_START) {
                assert_eq!(rendered.unwrap(), format!("{text} 1"));
            }
        });
    }
}
