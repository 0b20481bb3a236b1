//! Lists, dictionaries, defaults and types.

use super::{ANY, Arguments, Entry, builtin::contains, numbers::to_int, texts::texts_of, through};
use crate::{
    budget,
    value::{Dict, ENTRY_BYTES, Outcome, Value, each},
};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("default", 1..=ANY, |it| Ok(it.get(usize::from(it.get(1).is_truthy())).into())),
    ("empty", 1..=1, |it| Ok((!it.get(0).is_truthy()).into())),
    ("coalesce", 0..=ANY, |it| Ok(or_nil(it.values.iter().find(|it| it.is_truthy())))),
    ("all", 0..=ANY, |it| Ok(it.values.iter().all(Value::is_truthy).into())),
    ("any", 0..=ANY, |it| Ok(it.values.iter().any(Value::is_truthy).into())),
    ("ternary", 3..=3, |it| Ok(it.get(usize::from(!it.get(2).is_truthy())).into())),
    ("fail", 1..=1, |it| Err(it.text(0)?.to_string())),
    ("kindOf", 1..=1, |it| Ok(it.get(0).go_type().0.into())),
    ("kindIs", 2..=2, |it| Ok((*it.text(0)? == *it.get(1).go_type().0).into())),
    ("typeOf", 1..=1, |it| Ok(it.get(0).go_type().1.into())),
    ("typeIs", 2..=2, |it| Ok((*it.text(0)? == *it.get(1).go_type().1).into())),
    ("typeIsLike", 2..=2, |it| {
        let (name, found) = (it.text(0)?, it.get(1).go_type().1);
        Ok([found, found.trim_start_matches('*')].contains(&&*name).into())
    }),
    ("deepEqual", 2..=2, |it| Ok(it.get(0).equals(it.get(1))?.into())),
    ("deepCopy mustDeepCopy", 1..=1, |it| copy(it.get(0), 0)),
    ("list tuple", 0..=ANY, |it| Value::list(&it.values)),
    ("append mustAppend push mustPush", 2..=2, |it| {
        Value::list(it.list(0)?.iter().chain([it.get(1)]))
    }),
    ("prepend mustPrepend", 2..=2, |it| Value::list([it.get(1)].into_iter().chain(it.list(0)?))),
    ("concat", 0..=ANY, |it| {
        Value::list(each(0..it.values.len(), |index| it.list(index))?.into_iter().flatten())
    }),
    ("first mustFirst", 1..=1, |it| Ok(or_nil(it.list(0)?.first()))),
    ("last mustLast", 1..=1, |it| Ok(or_nil(it.list(0)?.last()))),
    ("rest mustRest", 1..=1, |it| Value::list(it.list(0)?.iter().skip(1))),
    ("initial mustInitial", 1..=1, |it| Value::list(it.list(0)?.iter().rev().skip(1).rev())),
    ("reverse mustReverse", 1..=1, |it| Value::list(it.list(0)?.iter().rev())),
    ("compact mustCompact", 1..=1, |it| {
        Value::list(it.list(0)?.iter().filter(|it| it.is_truthy()))
    }),
    ("uniq mustUniq", 1..=1, |it| keep(it.list(0)?, contains)),
    ("without mustWithout", 1..=ANY, |it| {
        keep(it.list(0)?, |_, item| contains(&it.values[1..], item))
    }),
    ("has mustHas", 2..=2, |it| {
        Ok((!it.get(1).is_nil() && contains(it.list(1)?, it.get(0))?).into())
    }),
    ("slice mustSlice", 1..=ANY, slice),
    ("chunk mustChunk", 2..=2, |it| match it.count(0)? {
        0 => Err("a chunk cannot be empty".to_owned()),
        size => Value::list(each(it.list(1)?.chunks(size), Value::list)?),
    }),
    ("sortAlpha", 1..=1, |it| {
        let mut texts = texts_of(it.get(0))?;
        texts.sort();
        Value::list(texts.into_iter().map(Value::Text))
    }),
    ("dict", 0..=ANY, |it| {
        let entry = |pair: &[Value]| {
            let key = pair[0].shown()?.to_string();
            budget::charge(key.len());
            budget::check().map(|()| (key, pair.get(1).cloned().unwrap_or_else(|| "".into())))
        };
        Ok(Value::dict(each(it.values.chunks(2), entry)?))
    }),
    ("get", 2..=2, |it| Ok(look_up(&it.dict(0)?, &it.text(1)?).unwrap_or_else(|| "".into()))),
    ("hasKey", 2..=2, |it| Ok(look_up(&it.dict(0)?, &it.text(1)?).is_some().into())),
    ("set", 3..=3, |it| match it.get(0) {
        Value::Dict(dict) => {
            insert(dict, &it.text(1)?, it.get(2).clone());
            Ok(it.get(0).into())
        }
        other => Err(other.is_not("a dictionary")),
    }),
    ("unset", 2..=2, |it| {
        let key = it.text(1)?;
        it.dict(0)?.borrow_mut().remove(&*key);
        Ok(it.get(0).into())
    }),
    ("pluck", 1..=ANY, |it| {
        let (key, dicts) = (it.text(0)?, dicts(it, 1)?);
        Value::list(dicts.iter().filter_map(|dict| look_up(dict, &key)))
    }),
    ("keys", 0..=ANY, |it| {
        let keys = each(dicts(it, 0)?, |dict| {
            budget::check()
                .map(|()| Vec::from_iter(dict.borrow().keys().map(|it| Value::from(&**it))))
        });
        Value::list(keys?.into_iter().flatten())
    }),
    ("values", 1..=1, |it| Value::list(Vec::from_iter(it.dict(0)?.borrow().values().cloned()))),
    ("pick", 1..=ANY, |it| select(it, true)),
    ("omit", 1..=ANY, |it| select(it, false)),
    ("dig", 3..=ANY, dig),
    ("merge mustMerge", 1..=ANY, |it| merge_all(it, false)),
    ("mergeOverwrite mustMergeOverwrite", 1..=ANY, |it| merge_all(it, true)),
];

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}

fn look_up(dict: &Dict, key: &str) -> Option<Value> {
    dict.borrow().get(key).cloned()
}

fn insert(dict: &Dict, key: &str, value: Value) {
    // Go has no "missing" once a value has been passed on.
    let value = if value.is_nil() { Value::Nil } else { value };
    if dict.borrow_mut().insert(key.to_owned(), value).is_none() {
        budget::charge(key.len() + ENTRY_BYTES);
    }
}

fn dicts(arguments: &Arguments, from: usize) -> Outcome<Vec<Dict>> {
    each(from..arguments.values.len(), |index| arguments.dict(index))
}

fn copy(value: &Value, depth: usize) -> Outcome {
    budget::check()?;
    let inner = |item| copy(item, budget::deeper(depth)?);
    match value {
        Value::List(items, _) => Value::list(each(&**items, inner)?),
        Value::Dict(dict) => Ok(Value::dict(each(&*dict.borrow(), |(key, item)| {
            Ok((key, copy(item, budget::deeper(depth)?)?))
        })?)),
        other => Ok(other.clone()),
    }
}

/// Filters `items`. `is_unwanted` is also given the items kept so far.
fn keep(items: &[Value], is_unwanted: impl Fn(&[Value], &Value) -> Outcome<bool>) -> Outcome {
    let mut kept = Vec::new();
    for item in items {
        if !is_unwanted(&kept, item)? {
            kept.push(item.clone());
        }
    }
    Value::list(kept)
}

fn slice(arguments: &Arguments) -> Outcome {
    if let Value::Text(_) = arguments.get(0) {
        return through(gtmpl_ng::funcs::slice, &arguments.values);
    }
    let items = arguments.list(0)?;
    if items.is_empty() {
        return Ok(Value::Nil);
    }
    let bound = |index, usual| {
        arguments.values.get(index).map_or(usual, |it| to_int(it).try_into().unwrap_or(usize::MAX))
    };
    Value::list(items.get(bound(1, 0)..bound(2, items.len())).ok_or("the bounds are out of range")?)
}

fn select(arguments: &Arguments, is_picked: bool) -> Outcome {
    let names = each(1..arguments.values.len(), |index| arguments.text(index))?;
    let names = std::collections::BTreeSet::from_iter(names);
    let entries = arguments.dict(0)?.borrow().clone();
    Ok(Value::dict(entries.into_iter().filter(|(key, _)| names.contains(&**key) == is_picked)))
}

fn dig(arguments: &Arguments) -> Outcome {
    let last = arguments.values.len() - 1;
    let mut value = Value::Dict(arguments.dict(last)?);
    for index in 0..last - 1 {
        let Value::Dict(dict) = &value else { return Err(value.is_not("a dictionary")) };
        let Some(inner) = look_up(dict, &arguments.text(index)?) else {
            return Ok(arguments.get(last - 1).into());
        };
        value = inner;
    }
    Ok(value)
}

fn merge_all(arguments: &Arguments, overwrites: bool) -> Outcome {
    let target = match arguments.get(0) {
        Value::Missing | Value::Nil => Value::dict::<String>([]),
        given => given.clone(),
    };
    let Value::Dict(dict) = &target else { return Err(target.is_not("a dictionary")) };
    dicts(arguments, 1)?.iter().try_for_each(|source| merge(dict, source, overwrites, 0))?;
    Ok(target)
}

/// Without `overwrites`, only what is absent or empty is replaced, and `false` and 0 are empty.
fn merge(target: &Dict, source: &Dict, overwrites: bool, depth: usize) -> Outcome<()> {
    let entries = source.borrow().clone();
    for (key, value) in entries {
        budget::check()?;
        let present = look_up(target, &key).unwrap_or(Value::Nil);
        if let (Value::Dict(inner), Value::Dict(given)) = (&present, &value) {
            merge(inner, given, overwrites, budget::deeper(depth)?)?;
            if present.is_truthy() {
                continue;
            }
        }
        if overwrites || !(present.is_truthy() || value.is_nil()) {
            insert(target, &key, value);
        }
    }
    Ok(())
}
