//! A shell's output as text that is safe to show, and searching it.

use crate::reading::Event;

/// The lines that have `wanted`, whatever its case, each with the time at which it ended.
pub fn search(events: &[Event], wanted: &str) -> Vec<(f64, String)> {
    let (wanted, mut raw, mut found) = (wanted.to_lowercase(), String::new(), Vec::new());
    let mut look = |time: f64, raw: &str| {
        let line = as_shown(raw);
        found.extend(line.to_lowercase().contains(&wanted).then_some((time, line)));
    };
    for (time, _, text) in events.iter().filter(|(_, code, _)| code == "o" || code == "i") {
        for piece in text.split_inclusive('\n') {
            raw += piece;
            if piece.ends_with('\n') {
                look(*time, &std::mem::take(&mut raw));
            }
        }
    }
    look(events.last().map_or(0.0, |event| event.0), &raw);
    found
}

/// One line without its colours, and with what was rubbed out taken away.
fn as_shown(raw: &str) -> String {
    let mut line = String::new();
    for letter in sanitise(raw, false).chars() {
        match letter {
            '\x08' => drop(line.pop()),
            '\r' | '\n' => {}
            letter => line.push(letter),
        }
    }
    line
}

/// Removes escape sequences from untrusted output. With `draws`, keeps colours and cursor movement,
/// but never queries, clipboard writes or mode changes.
pub fn sanitise(text: &str, draws: bool) -> String {
    let (mut safe, mut letters) = (String::new(), text.chars().peekable());
    while let Some(letter) = letters.next() {
        if letter != '\x1b' {
            safe.extend(
                (!letter.is_control() || matches!(letter, '\n' | '\r' | '\t' | '\x08'))
                    .then_some(letter),
            );
            continue;
        }
        match letters.next() {
            Some('[') => {
                let numbers = String::from_iter(std::iter::from_fn(|| {
                    letters.next_if(|it| (' '..='?').contains(it))
                }));
                let is_plain = numbers.chars().all(|it| it.is_ascii_digit() || it == ';');
                if let Some(command) = letters
                    .next()
                    .filter(|it| draws && is_plain && "ABCDEFGHJKLMPSTX@dfm".contains(*it))
                {
                    safe += &format!("\x1b[{numbers}{command}");
                }
            }
            Some(']' | 'P' | '_' | '^' | 'X') => {
                while letters.next_if(|it| !it.is_control()).is_some() {}
            }
            Some('(' | ')') => drop(letters.next()),
            _ => {}
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_a_line_that_was_typed_key_by_key_with_a_mistake() {
        let keys = ["\x1b[1m$\x1b[0m k", " delx", "\x08\x1b[K", "ete", " ns\r\nno\r\nDELETE"];
        let events = Vec::from_iter(
            keys.iter().zip(0..).map(|(it, at)| (f64::from(at), "o".to_owned(), (*it).to_owned())),
        );
        assert_eq!(
            search(&events, "Delete"),
            [(4.0, "$ k delete ns".to_owned()), (4.0, "DELETE".to_owned())]
        );
    }

    #[test]
    fn a_replay_keeps_only_colour_and_cursor_escape_sequences() {
        let text =
            "\x1b]52;c;c2VjcmV0\x07\x1b[1;31mred\x1b[6n\x1b[?1049h\x1bP$q\x1b\\\u{9b}c\x1b(B\r\n";
        assert_eq!(sanitise(text, true), "\x1b[1;31mredc\r\n");
        assert_eq!(sanitise(text, false), "redc\r\n");
    }

    #[test]
    fn fuzzed_output_keeps_no_control_but_colour_and_cursor_movement() {
        let sample =
            "\x1b]52;c;YQ==\x07\x1b[1;31mred\x1b[6n\x1b[?1049h\x1bP$q\x1b\\\u{9b}c\x1b(B\r\n";
        let is_plain =
            |text: &str| text.chars().all(|it| !it.is_control() || "\n\r\t\x08".contains(it));
        nigari_testing::text(&[sample], |text| {
            assert!(is_plain(&sanitise(text, false)));
            let drawn = sanitise(text, true);
            assert!(drawn.split('\x1b').all(is_plain));
            for sequence in drawn.split('\x1b').skip(1) {
                let command = sequence.strip_prefix('[').unwrap();
                let command =
                    command.trim_start_matches(|it: char| it.is_ascii_digit() || it == ';');
                // The others ask the terminal something, or change its mode.
                assert!(command.starts_with(|it| "ABCDEFGHJKLMPSTX@dfm".contains(it)));
            }
        });
    }
}
