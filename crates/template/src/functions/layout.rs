//! Go's layouts, which show how `Mon Jan 2 15:04:05 MST 2006` would be written.

use jiff::{
    Zoned,
    civil::{Date, DateTime},
    tz::{Offset, TimeZone},
};

/// Each layout token with its `strftime` directive. A token comes before its own prefixes.
const FIELDS: [(&str, &str); 22] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("__2", "%_j"),
    ("_2", "%e"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
];
const OFFSETS: [&str; 5] = ["07:00:00", "070000", "07:00", "0700", "07"];

enum Part<'a> {
    Literal(&'a str),
    Field(&'a str, &'static str),
    /// Such as `-0700` or `Z07:00`.
    Offset(&'a str),
    /// Such as `.000` or `,999`.
    Fraction(&'a str),
}

fn parts(mut rest: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let (first, after) = rest.split_at(rest.chars().next()?.len_utf8());
        let field = FIELDS.iter().chain(&[("pm", "%P")]).find(|(name, _)| {
            rest.strip_prefix(name).is_some_and(|after| match *name {
                "Jan" | "Mon" => !after.starts_with(|it: char| it.is_ascii_lowercase()),
                "_2" => !after.starts_with("006"),
                _ => true,
            })
        });
        let offset = OFFSETS.iter().find(|it| "-Z".contains(first) && after.starts_with(**it));
        let digits = if ".,".contains(first) { leading(after, u8::is_ascii_digit) } else { "" };
        let is_fraction = |digit| !digits.is_empty() && digits.bytes().all(|it| it == digit);
        let (part, length) = match (field, offset) {
            (Some((name, directive)), _) => (Part::Field(name, directive), name.len()),
            (_, Some(form)) => (Part::Offset(&rest[..=form.len()]), form.len() + 1),
            _ if is_fraction(b'0') || is_fraction(b'9') => {
                (Part::Fraction(&rest[..=digits.len()]), digits.len() + 1)
            }
            _ => (Part::Literal(first), first.len()),
        };
        rest = &rest[length..];
        Some(part)
    })
}

fn leading(text: &str, belongs: fn(&u8) -> bool) -> &str {
    &text[..text.bytes().take_while(belongs).count()]
}

pub(crate) fn format_time(layout: &str, time: &Zoned) -> String {
    let seconds = time.offset().seconds();
    let is_nameless = seconds != 0 && time.time_zone().to_fixed_offset().is_ok();
    String::from_iter(parts(layout).map(|part| match part {
        Part::Literal(text) => text.to_owned(),
        Part::Field("MST", _) if is_nameless => time.strftime("%z").to_string(),
        Part::Field("06", _) => format!("{:02}", time.year().rem_euclid(100)),
        Part::Field(_, directive) => time.strftime(directive).to_string(),
        Part::Offset(form) if seconds == 0 && form.starts_with('Z') => "Z".to_owned(),
        Part::Offset(form) => {
            let (sign, size) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
            let colon = if form.contains(':') { ":" } else { "" };
            let (hours, minutes) = (size / 3600, size / 60 % 60);
            format!("{sign}{hours:02}{colon}{minutes:02}{colon}{:02}", size % 60)[..form.len()]
                .into()
        }
        Part::Fraction(form) => {
            let mut text = format!("{}{:09}", &form[..1], time.subsec_nanosecond());
            text.truncate(form.len());
            if form.ends_with('0') {
                return text;
            }
            text.trim_end_matches('0').trim_end_matches(['.', ',']).to_owned()
        }
    }))
}

/// The state of parsing a time.
#[derive(Default)]
struct TimeParser<'a> {
    rest: &'a str,
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: i32,
    minute: i32,
    second: i32,
    nanosecond: i32,
    is_afternoon: Option<bool>,
    zone: Option<TimeZone>,
}

/// A text that names no zone is in the local one.
pub(super) fn parse_time(layout: &str, text: &str) -> Option<Zoned> {
    let mut it = TimeParser { rest: text, ..TimeParser::default() };
    let mut parts = parts(layout).peekable();
    while let Some(part) = parts.next() {
        match part {
            Part::Literal(" ") if matches!(parts.peek(), Some(Part::Literal(" "))) => {}
            Part::Literal(" ") => it.rest = it.rest.strip_prefix(' ')?.trim_start_matches(' '),
            Part::Literal(text) => it.rest = it.rest.strip_prefix(text)?,
            Part::Offset(form) => it.zone = Some(it.offset(form)?),
            Part::Fraction(form) => {
                let length = it.fraction();
                (form.ends_with('9') || length == form.len()).then_some(())?;
            }
            Part::Field(name, _) => {
                it.field(name)?;
                // Seconds may have a fraction that the layout lacks.
                if name.ends_with('5')
                    && name != "15"
                    && !matches!(parts.peek(), Some(Part::Fraction(_)))
                {
                    it.fraction();
                }
            }
        }
    }
    it.finish()
}

impl TimeParser<'_> {
    fn field(&mut self, name: &str) -> Option<()> {
        let least = if name.starts_with('0') { name.len() } else { 1 };
        if name.starts_with('_') {
            self.rest = self.rest.trim_start_matches(' ');
        }
        match name {
            "2006" => self.year = self.number(4, 4)?,
            "06" => {
                self.year = self.number(2, 2).map(|it| it + if it < 69 { 2000 } else { 1900 })?
            }
            "January" | "Jan" => self.month = Some(self.named(name, |it| Date::new(2006, it, 1))?),
            "Monday" | "Mon" => _ = self.named(name, |it| Date::new(2006, 1, it))?,
            "01" | "1" => self.month = Some(self.number(least, 2)?),
            "02" | "_2" | "2" => self.day = Some(self.number(least, 2)?),
            "002" | "__2" => self.day_of_year = Some(self.number(least, 3)?),
            "15" => self.hour = self.number(1, 2)?,
            "03" | "3" => self.hour = self.number(least, 2).filter(|it| *it <= 12)?,
            "04" | "4" => self.minute = self.number(least, 2)?,
            "05" | "5" => self.second = self.number(least, 2)?,
            "PM" | "pm" => {
                let (half, rest) = self.rest.split_at_checked(2)?;
                (half == name || half == if name == "PM" { "AM" } else { "am" }).then_some(())?;
                (self.is_afternoon, self.rest) = (Some(half == name), rest);
            }
            // Go knows no offset for another zone's abbreviation.
            _ => {
                let zone =
                    Some(leading(self.rest, u8::is_ascii_uppercase)).filter(|it| it.len() >= 3)?;
                self.rest = &self.rest[zone.len()..];
                self.zone.get_or_insert(TimeZone::UTC);
            }
        }
        Some(())
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i32> {
        let length = leading(self.rest, u8::is_ascii_digit).len().min(most);
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        digits.parse().ok().filter(|_| length >= least)
    }

    /// Consumes a month or weekday name, and returns the number for which `date` has that name.
    fn named(&mut self, layout: &str, date: fn(i8) -> Result<Date, jiff::Error>) -> Option<i32> {
        (1..=12).find_map(|number| {
            let name = format_time(layout, &date(number).ok()?.to_zoned(TimeZone::UTC).ok()?);
            let (start, rest) = self.rest.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(&name).then(|| self.rest = rest).map(|()| number.into())
        })
    }

    /// Consumes fractional seconds, and returns their length in bytes.
    fn fraction(&mut self) -> usize {
        let digits = leading(self.rest.strip_prefix(['.', ',']).unwrap_or(""), u8::is_ascii_digit);
        if digits.is_empty() {
            return 0;
        }
        self.nanosecond = format!("{digits:0<9.9}").parse().unwrap_or(0);
        self.rest = &self.rest[digits.len() + 1..];
        digits.len() + 1
    }

    fn offset(&mut self, form: &str) -> Option<TimeZone> {
        let (sign, rest) = self.rest.split_at_checked(1)?;
        self.rest = rest;
        let sign = match sign {
            "Z" if form.starts_with('Z') => return Some(TimeZone::UTC),
            "+" => 1,
            "-" => -1,
            _ => return None,
        };
        let mut seconds = 0;
        for unit in [3600, 60, 1].into_iter().take(form.replace(':', "").len() / 2) {
            if unit < 3600 && form.contains(':') {
                self.rest = self.rest.strip_prefix(':')?;
            }
            seconds += unit * self.number(2, 2)?;
        }
        Some(Offset::from_seconds(sign * seconds).ok()?.to_time_zone())
    }

    fn finish(self) -> Option<Zoned> {
        self.rest.is_empty().then_some(())?;
        let hour = match self.is_afternoon {
            Some(true) if self.hour < 12 => self.hour + 12,
            Some(false) if self.hour == 12 => 0,
            _ => self.hour,
        };
        // The casts cannot truncate: each number has few enough digits.
        let [month, day, hour, minute, second] =
            [self.month.unwrap_or(1), self.day.unwrap_or(1), hour, self.minute, self.second]
                .map(|it| it as i8);
        let mut time =
            DateTime::new(self.year as i16, month, day, hour, minute, second, self.nanosecond)
                .ok()?;
        if let Some(day) = self.day_of_year {
            time = time.with().day_of_year(day as i16).build().ok()?;
        }
        time.to_zoned(self.zone.unwrap_or_else(TimeZone::system)).ok()
    }
}
