//! A template's values. As in Go, a dictionary is shared by everything that holds it.

use std::{cell::RefCell, cmp::Ordering, collections::BTreeMap, rc::Rc};

use gtmpl_ng::{NumberKind, Value as Plain};
use jiff::Zoned;
use serde_json::Value as Json;

use crate::{
    budget::{self, MAX_ITEMS},
    functions::{Version, format_time},
};

pub(crate) type Outcome<T = Value> = Result<T, String>;
pub(crate) type Dict = Rc<RefCell<BTreeMap<String, Value>>>;

/// The memory overhead of a dictionary, or of one entry.
pub(crate) const ENTRY_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) enum Value {
    /// The result of looking up a key that does not exist.
    Missing,
    Nil,
    Bool(bool),
    Int(i64, Width),
    Float(f64),
    Text(Rc<str>),
    /// The items, and how deeply lists are nested directly in it.
    List(Rc<[Value]>, u8),
    Dict(Dict),
    Time(Rc<Zoned>),
    Version(Rc<Version>),
}

/// A whole number's type in Go, which a few functions tell apart.
#[derive(Clone, Copy)]
pub(crate) enum Width {
    Int,
    Int64,
    /// From JSON. Go has it as a `float64`, and would print a million as `1e+06`.
    Decoded,
}

thread_local! {
    static DICTS: Dicts = const { Dicts(RefCell::new(Vec::new())) };
}

/// Every dictionary of a rendering, so that reference cycles can be freed.
struct Dicts(RefCell<Vec<Dict>>);

impl Drop for Dicts {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(|dict| drop(dict.take()));
    }
}

impl Value {
    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Outcome {
        let items = Rc::<[Self]>::from_iter(items.into_iter().take(MAX_ITEMS + 1).map(T::into));
        if items.len() > MAX_ITEMS {
            return Err(format!("it gives a list of over {MAX_ITEMS} items"));
        }
        budget::charge(size_of_val(&*items));
        let depths = items.iter().map(|it| if let Self::List(_, depth) = it { *depth } else { 0 });
        let depth = budget::deeper(depths.max().unwrap_or_default().into())?;
        Ok(Self::List(items, depth as u8))
    }

    pub fn dict<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        let entries = BTreeMap::from_iter(entries.into_iter().map(|(key, it)| (key.into(), it)));
        budget::charge(entries.keys().fold(ENTRY_BYTES, |sum, key| sum + key.len() + ENTRY_BYTES));
        let dict = Rc::new(RefCell::new(entries));
        DICTS.with(|all| all.0.borrow_mut().push(dict.clone()));
        Self::Dict(dict)
    }

    pub fn from_json(value: &Json) -> Outcome {
        Ok(match value {
            Json::Null => Self::Nil,
            Json::Bool(holds) => Self::Bool(*holds),
            Json::String(text) => text.as_str().into(),
            Json::Number(number) => match number.as_i64() {
                Some(whole) => Self::Int(whole, Width::Decoded),
                None => Self::Float(number.as_f64().unwrap_or_default()),
            },
            Json::Array(items) => Self::list(each(items, Self::from_json)?)?,
            Json::Object(fields) => {
                Self::dict(each(fields, |(key, it)| Ok((key, Self::from_json(it)?)))?)
            }
        })
    }

    /// Converts from a `gtmpl_ng` value.
    pub fn from_plain(value: &Plain) -> Outcome {
        Ok(match value {
            Plain::Bool(holds) => Self::Bool(*holds),
            Plain::String(text) => text.as_str().into(),
            Plain::Number(number) => match number.kind() {
                NumberKind::Signed(whole) => Self::Int(whole, Width::Int),
                NumberKind::Unsigned(whole) => i64::try_from(whole)
                    .map_or(Self::Float(whole as f64), |whole| Self::Int(whole, Width::Int)),
                NumberKind::Float(number) => Self::Float(number),
            },
            Plain::Array(items) => Self::list(each(items, Self::from_plain)?)?,
            Plain::Map(fields) | Plain::Object(fields) => {
                Self::dict(each(fields, |(key, it)| Ok((key, Self::from_plain(it)?)))?)
            }
            Plain::NoValue => Self::Missing,
            _ => Self::Nil,
        })
    }

    /// Converts to `gtmpl_ng` values. Together they must fit the size limit for one value.
    pub fn to_plain(values: &[Self]) -> Outcome<Vec<Plain>> {
        let mut size = 0;
        each(values, |value| value.copy_out(0, &mut size))
    }

    fn copy_out(&self, depth: usize, size: &mut usize) -> Outcome<Plain> {
        *size += if let Self::Text(text) = self { text.len() + 1 } else { 4 };
        budget::check_length(*size)?;
        Ok(match self {
            Self::Missing => Plain::NoValue,
            Self::Nil => Plain::Nil,
            Self::Bool(holds) => Plain::Bool(*holds),
            Self::Int(whole, _) => Plain::from(*whole),
            Self::Float(number) => Plain::Number(gtmpl_ng::Number::float(*number)),
            Self::List(items, _) => {
                Plain::Array(each(&**items, |it| it.copy_out(budget::deeper(depth)?, size))?)
            }
            Self::Dict(dict) => {
                let entries = each(&*dict.borrow(), |(key, it)| {
                    *size += key.len();
                    Ok((key.clone(), it.copy_out(budget::deeper(depth)?, size)?))
                })?;
                Plain::Map(entries.into_iter().collect())
            }
            Self::Text(_) | Self::Time(_) | Self::Version(_) => Plain::from(&*self.shown()?),
        })
    }

    /// As Go's `%v` prints it.
    pub fn shown(&self) -> Outcome<Rc<str>> {
        Ok(match self {
            Self::Text(text) => text.clone(),
            Self::Missing => "<nil>".into(),
            Self::Time(time) => format_time("2006-01-02 15:04:05.999999999 -0700 MST", time).into(),
            Self::Version(version) => version.to_string().into(),
            other => {
                let text = other.copy_out(0, &mut 0)?.to_string();
                budget::charge(text.len());
                budget::check()?;
                text.into()
            }
        })
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Missing | Self::Nil)
    }

    /// Whether it is truthy, for `if` and `default`.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::Missing | Self::Nil => false,
            Self::Bool(holds) => *holds,
            Self::Int(whole, _) => *whole != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items, _) => !items.is_empty(),
            Self::Dict(dict) => !dict.borrow().is_empty(),
            Self::Time(_) | Self::Version(_) => true,
        }
    }

    /// For two numbers or two texts.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a, _), Self::Int(b, _)) => Some(a.cmp(b)),
            (Self::Int(a, _), Self::Float(b)) => (*a as f64).partial_cmp(b),
            (Self::Float(a), Self::Int(b, _)) => a.partial_cmp(&(*b as f64)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    pub fn equals(&self, other: &Self) -> Outcome<bool> {
        budget::check()?;
        Ok(match self.compare(other) {
            Some(order) => order.is_eq(),
            None if self.is_nil() || other.is_nil() => self.is_nil() && other.is_nil(),
            None => {
                self.go_type() == other.go_type()
                    && self.copy_out(0, &mut 0)? == other.copy_out(0, &mut 0)?
            }
        })
    }

    /// Its kind and its type, as Go names them.
    pub fn go_type(&self) -> (&'static str, &'static str) {
        let both = |name| (name, name);
        match self {
            Self::Missing | Self::Nil => ("invalid", "<nil>"),
            Self::Bool(_) => both("bool"),
            Self::Int(_, Width::Int) => both("int"),
            Self::Int(_, Width::Int64) => both("int64"),
            Self::Int(_, Width::Decoded) | Self::Float(_) => both("float64"),
            Self::Text(_) => both("string"),
            Self::List(..) => ("slice", "[]interface {}"),
            Self::Dict(_) => ("map", "map[string]interface {}"),
            Self::Time(_) => ("struct", "time.Time"),
            Self::Version(_) => ("ptr", "*semver.Version"),
        }
    }

    /// The error message for a value that is not of the `wanted` type.
    pub fn is_not(&self, wanted: &str) -> String {
        match self {
            Self::Missing => format!("expected {wanted}, but found a key that does not exist"),
            _ => format!("expected {wanted}, but found {}", self.go_type().1),
        }
    }
}

/// Converts each item, up to the first failure.
pub(crate) fn each<A, B>(
    items: impl IntoIterator<Item = A>,
    convert: impl FnMut(A) -> Outcome<B>,
) -> Outcome<Vec<B>> {
    items.into_iter().map(convert).collect()
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        budget::charge(text.len() + size_of::<Self>());
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&Self> for Value {
    fn from(value: &Self) -> Self {
        value.clone()
    }
}

impl From<bool> for Value {
    fn from(holds: bool) -> Self {
        Self::Bool(holds)
    }
}

impl From<i64> for Value {
    fn from(whole: i64) -> Self {
        Self::Int(whole, Width::Int)
    }
}

impl From<Zoned> for Value {
    fn from(time: Zoned) -> Self {
        Self::Time(Rc::new(time))
    }
}
