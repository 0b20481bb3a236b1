//! Case conversions, such as `upper`, `camelcase` and `snakecase`.

use super::{Arguments, Entry};
use crate::value::Outcome;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("upper", 1..=1, |it| recased(it, |_, letter| upper(letter))),
    ("lower", 1..=1, |it| recased(it, |_, letter| lower(letter))),
    ("swapcase", 1..=1, |it| {
        recased(it, |_, letter| if letter.is_uppercase() { lower(letter) } else { upper(letter) })
    }),
    ("title", 1..=1, |it| {
        recased(it, |before, letter| {
            let is_sign = before.is_ascii() && !before.is_ascii_alphanumeric() && before != '_';
            if is_sign || before.is_whitespace() { upper(letter) } else { letter }
        })
    }),
    ("untitle", 1..=1, |it| {
        recased(it, |before, letter| if before.is_whitespace() { lower(letter) } else { letter })
    }),
    ("camelcase", 1..=1, |it| Ok(pascal_case(&it.text(0)?).into())),
    ("snakecase", 1..=1, |it| Ok(connected(&it.text(0)?, '_').into())),
    ("kebabcase", 1..=1, |it| Ok(connected(&it.text(0)?, '-').into())),
];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Upper,
    Lower,
    Digit,
    Connector,
    Punctuation,
    Other,
}

/// Maps each character with `change(previous, current)`.
fn recased(arguments: &Arguments, change: fn(char, char) -> char) -> Outcome {
    let text = arguments.text(0)?;
    let pairs = [' '].into_iter().chain(text.chars()).zip(text.chars());
    Ok(String::from_iter(pairs.map(|(before, letter)| change(before, letter))).into())
}

/// Go maps one character to one, and so leaves `ß` alone.
fn upper(letter: char) -> char {
    let mut mapped = letter.to_uppercase();
    mapped.next().filter(|_| mapped.len() == 0).unwrap_or(letter)
}

fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn class_of(letter: char) -> Class {
    match letter {
        _ if letter.is_whitespace() || "-_".contains(letter) => Class::Connector,
        _ if letter.is_uppercase() => Class::Upper,
        '\u{3400}'..='\u{9fcc}' => Class::Other,
        _ if letter.is_alphabetic() => Class::Lower,
        _ if letter.is_numeric() => Class::Digit,
        _ if letter.is_ascii_punctuation() && !"$+<=>^`|~".contains(letter) => Class::Punctuation,
        _ => Class::Other,
    }
}

/// Drops a connector between words, and keeps only the first of a word's leading capitals.
fn pascal_case(text: &str) -> String {
    let is_connector = |letter| class_of(letter) == Class::Connector;
    let words = text.trim_start_matches(is_connector);
    let mut name = text[..text.len() - words.len()].to_owned();
    let (mut starts_word, mut is_in_capitals) = (true, false);
    for (index, letter) in words.char_indices() {
        if is_connector(letter) {
            name.push(letter);
            starts_word = true;
        } else if std::mem::take(&mut starts_word) {
            if index > 0 {
                name.pop();
            }
            name.push(upper(letter));
            is_in_capitals = letter.is_uppercase();
        } else {
            is_in_capitals &= letter.is_uppercase();
            name.push(if is_in_capitals { lower(letter) } else { letter });
        }
    }
    name
}

/// Splits into runs of one class. The last capital before lower-case letters starts their word.
fn words(text: &str) -> Vec<(Class, String)> {
    let (mut words, mut letters) = (Vec::<(Class, String)>::new(), text.chars().peekable());
    let mut before = None;
    while let Some(letter) = letters.next() {
        let (class, after) = (class_of(letter), letters.peek().copied().map(class_of));
        let continues = match (before.replace(class), class) {
            (_, Class::Upper) if after == Some(Class::Lower) => false,
            (Some(Class::Upper), Class::Lower) => true,
            (before, class) => before == Some(class),
        };
        match words.last_mut().filter(|_| continues) {
            Some((_, word)) => word.push(letter),
            None => words.push((class, letter.into())),
        }
    }
    words
}

/// Digits stay with the word before them, unless lower-case letters follow: `a2_b`, but `a_2b`.
fn connected(text: &str, connector: char) -> String {
    let (words, mut name) = (words(text), String::new());
    let mut is_in_number = false;
    for (index, (class, word)) in words.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| words[index].0);
        let is_apart = |class| matches!(class, Class::Connector | Class::Punctuation);
        let leads_letters = words.get(index + 1).is_some_and(|it| it.0 == Class::Lower);
        let is_new = match class {
            _ if before.is_none_or(is_apart) || is_apart(*class) => false,
            Class::Digit => !is_in_number && leads_letters,
            Class::Lower => !is_in_number,
            _ => true,
        };
        is_in_number = *class == Class::Digit || (is_in_number && *class == Class::Lower);
        name.extend(is_new.then_some(connector));
        let is_connector = *class == Class::Connector;
        name.extend(word.chars().map(|it| if is_connector { connector } else { lower(it) }));
    }
    name
}
