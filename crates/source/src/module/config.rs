//! Reads configuration files, in native or JSON syntax, into one flat form.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use hcl::edit::{
    expr::{Expression, ObjectKey},
    parser,
    structure::{Body, Structure},
    template::StringTemplate,
};
use serde_json::Value;

use crate::Error;

/// A parsed file takes many times its size in memory.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// The parser caps nesting, but an unoptimised build needs more stack for the deepest input that
/// it accepts than a worker thread has.
const STACK_BYTES: usize = 64 << 20;

/// Called with `None` for each block and object, and with `Some` for each other value.
///
/// The keys are the block types, labels and attribute names that lead there, which are the same
/// in both syntaxes: `["resource", "local_file", "a", "filename"]`.
pub(super) type Visitor<'a> = dyn FnMut(&[String], Option<&Expression>) + 'a;

/// Why a file could not be read.
pub(super) struct Unreadable {
    pub line: usize,
    pub problem: String,
}

/// The names in `directory` that OpenTofu does not ignore, sorted.
pub(super) fn names(directory: &Path) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory).map_err(Error::io("list", directory))? {
        let entry = entry.map_err(Error::io("list", directory))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

/// A configuration file's name without its extension; `None` for other files.
pub(super) fn stem(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name.strip_suffix(".tf").or_else(|| name.strip_suffix(".tofu"))
}

/// Whether OpenTofu loads this file of variables without being asked to.
pub(super) fn is_automatic_tfvars(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

/// A file's text, without a byte-order mark and with Unix line endings.
pub(super) fn read(file: &Path) -> Result<String, Unreadable> {
    let unreadable = |problem: String| Unreadable { line: 1, problem };
    // Opening a pipe would wait forever.
    if !file.is_file() {
        return Err(unreadable("it is not a regular file".into()));
    }
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(error.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(unreadable(format!("it is larger than {MAX_FILE_BYTES} bytes")));
    }
    if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
        return Err(unreadable("it is UTF-16, not UTF-8".into()));
    }
    // OpenTofu tolerates invalid UTF-8 in comments.
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Parses the text of the file `name`. Call it inside [`with_parser_stack`].
pub(super) fn visit(name: &str, text: &str, visitor: &mut Visitor) -> Result<(), Unreadable> {
    let mut walk = Walk { keys: Vec::new(), visitor };
    if name.ends_with(".json") {
        let value = serde_json::from_str::<json::Ordered>(text)
            .map_err(|error| Unreadable { line: error.line(), problem: error.to_string() })?;
        walk.json(&value);
    } else {
        walk.body(&parser::parse_body(text).map_err(|error| Unreadable {
            line: error.location().line(),
            problem: error.message().to_owned(),
        })?);
    }
    Ok(())
}

/// Runs `work` on a thread whose stack is large enough for parsing.
pub(super) fn with_parser_stack<T: Send>(
    directory: &Path,
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(Error::io("start a thread to parse", directory))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Walk<'a, 'b> {
    keys: Vec<String>,
    visitor: &'a mut Visitor<'b>,
}

impl Walk<'_, '_> {
    fn under<'k>(&mut self, keys: impl IntoIterator<Item = &'k str>, walk: impl FnOnce(&mut Self)) {
        let depth = self.keys.len();
        self.keys.extend(keys.into_iter().map(str::to_owned));
        walk(self);
        self.keys.truncate(depth);
    }

    fn body(&mut self, body: &Body) {
        (self.visitor)(&self.keys, None);
        for structure in body {
            match structure {
                Structure::Attribute(attribute) => {
                    self.under([attribute.key.as_str()], |walk| walk.value(&attribute.value));
                }
                Structure::Block(block) => {
                    let labels = block.labels.iter().map(|label| label.as_str());
                    let keys = std::iter::once(block.ident.as_str()).chain(labels);
                    self.under(keys, |walk| walk.body(&block.body));
                }
            }
        }
    }

    fn value(&mut self, value: &Expression) {
        match value {
            Expression::Array(items) => items.iter().for_each(|item| self.value(item)),
            Expression::Object(object) => {
                (self.visitor)(&self.keys, None);
                for (key, item) in object.iter() {
                    let name = match key {
                        ObjectKey::Ident(name) => name.as_str(),
                        ObjectKey::Expression(Expression::String(name)) => name.as_str(),
                        ObjectKey::Expression(computed) => {
                            self.under([""], |walk| walk.value(computed));
                            ""
                        }
                    };
                    self.under([name], |walk| walk.value(item.expr()));
                }
            }
            _ => (self.visitor)(&self.keys, Some(value)),
        }
    }

    fn json(&mut self, value: &json::Ordered) {
        match value {
            json::Ordered::Array(items) => items.iter().for_each(|item| self.json(item)),
            json::Ordered::Object(members) => {
                (self.visitor)(&self.keys, None);
                for (key, member) in members.iter().filter(|(key, _)| key != "//") {
                    if key.contains("${") {
                        self.under([""], |walk| walk.value(&json_string(key)));
                    }
                    self.under([key.as_str()], |walk| walk.json(member));
                }
            }
            json::Ordered::Scalar(Value::String(text)) => self.value(&json_string(text)),
            json::Ordered::Scalar(Value::Null) => self.value(&Expression::null()),
            json::Ordered::Scalar(other) => self.value(&other.to_string().into()),
        }
    }
}

/// Strings in JSON syntax are templates.
fn json_string(text: &str) -> Expression {
    match parser::parse_template(text) {
        Ok(template) if text.contains("${") || text.contains("%{") => {
            template.into_iter().collect::<StringTemplate>().into()
        }
        _ => text.into(),
    }
}

/// JSON that keeps repeated keys, each of which is a block of its own to OpenTofu.
mod json {
    use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
    use serde_json::Value;

    pub enum Ordered {
        Object(Vec<(String, Ordered)>),
        Array(Vec<Ordered>),
        Scalar(Value),
    }

    impl<'de> Deserialize<'de> for Ordered {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_any(Any)
        }
    }

    struct Any;

    macro_rules! scalars {
        ($($method:ident: $kind:ty),*) => {$(
            fn $method<E: Error>(self, value: $kind) -> Result<Ordered, E> {
                Ok(Ordered::Scalar(value.into()))
            }
        )*};
    }

    impl<'de> Visitor<'de> for Any {
        type Value = Ordered;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("JSON")
        }

        scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

        fn visit_unit<E: Error>(self) -> Result<Ordered, E> {
            Ok(Ordered::Scalar(Value::Null))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Ordered, A::Error> {
            let items = std::iter::from_fn(|| items.next_element().transpose());
            items.collect::<Result<_, _>>().map(Ordered::Array)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Ordered, A::Error> {
            let members = std::iter::from_fn(|| members.next_entry().transpose());
            members.collect::<Result<_, _>>().map(Ordered::Object)
        }
    }
}
