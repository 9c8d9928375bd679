//! Seatbelt's profile language as a tree, and its one printer. Only a constant can be a symbol or a regex, and all
//! other text is a string, so nothing that a user writes can become code.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};

use crate::Printable;

/// `PATH_MAX`, less the NUL. A string of a few bytes more fails the whole profile.
pub const MAX_STRING_BYTES: usize = 1023;

pub struct Block {
    /// Where its rules come from.
    pub comment: &'static str,
    pub rules: Vec<Rule>,
}

pub struct Rule {
    allows: bool,
    operations: &'static str,
    /// Any one of them. `None` is no condition; with an empty list the rule is left out.
    filters: Option<Vec<Filter>>,
}

#[derive(Clone)]
pub enum Filter {
    /// Such as `(target same-sandbox)`.
    Fixed(&'static str, &'static str),
    Text(&'static str, OsString),
    Regex(&'static str),
    /// The last part of a path, in any case. A final `*` stands for anything.
    FileName(String),
    Around(&'static str, Vec<Filter>),
}

/// Text that a profile cannot hold.
#[derive(Debug)]
pub struct Unprintable(OsString, &'static str);

impl Rule {
    /// `operations` has spaces between.
    pub fn allow(operations: &'static str, filters: impl IntoIterator<Item = Filter>) -> Self {
        Self { allows: true, operations, filters: Some(Vec::from_iter(filters)) }
    }

    pub fn deny(operations: &'static str, filters: impl IntoIterator<Item = Filter>) -> Self {
        Self { allows: false, ..Self::allow(operations, filters) }
    }

    pub fn allow_all(operations: &'static str) -> Self {
        Self { allows: true, operations, filters: None }
    }

    pub fn deny_all(operations: &'static str) -> Self {
        Self { allows: false, operations, filters: None }
    }
}

impl Filter {
    pub fn text(name: &'static str, text: impl AsRef<OsStr>) -> Self {
        Self::Text(name, text.as_ref().into())
    }

    /// One filter for each word.
    pub fn each(name: &'static str, words: &'static str) -> impl Iterator<Item = Self> {
        words.split_whitespace().map(move |word| Self::text(name, word))
    }

    pub fn and(self, other: Self) -> Self {
        Self::Around("require-all", vec![self, other])
    }

    pub fn except(self, others: impl IntoIterator<Item = Self>) -> Self {
        let mut all = match self {
            Self::Around("require-all", all) => all,
            alone => vec![alone],
        };
        all.extend(others.into_iter().map(|other| Self::Around("require-not", vec![other])));
        if all.len() == 1 { all.remove(0) } else { Self::Around("require-all", all) }
    }
}

/// The kernel adds `mark` to its log of what these rules refuse.
pub fn print(blocks: &[Block], mark: Option<&str>) -> Result<String, Unprintable> {
    let mut out = String::new();
    for Block { comment, rules } in blocks {
        let mut rules = rules.iter().filter(|rule| rule.filters.as_ref().is_none_or(|any| !any.is_empty())).peekable();
        if rules.peek().is_some() {
            let _ = writeln!(out, "\n; {comment}");
        }
        for Rule { allows, operations, filters } in rules {
            let _ = write!(out, "({} {operations}", if *allows { "allow" } else { "deny" });
            print_inner(&mut out, filters.as_deref().unwrap_or_default(), 1)?;
            if let Some(mark) = mark.filter(|_| !allows) {
                print_inner(&mut out, &[Filter::text("with message", mark)], 1)?;
            }
            out.push_str(")\n");
        }
    }
    Ok(out)
}

/// Several get a line each, for `git diff`.
fn print_inner(out: &mut String, filters: &[Filter], depth: usize) -> Result<(), Unprintable> {
    let gap = if filters.len() > 1 { format!("\n{}", "  ".repeat(depth)) } else { " ".into() };
    for filter in filters {
        let _ = match filter {
            Filter::Fixed(name, value) => write!(out, "{gap}({name} {value}"),
            Filter::Text(name, text) => write!(out, "{gap}({name} \"{}\"", escaped(text)?),
            Filter::Regex(regex) => write!(out, "{gap}(regex #\"{regex}\""),
            Filter::FileName(name) => write!(out, "{gap}(regex #\"/{}$\"", name_pattern(name)?),
            Filter::Around(name, _) => write!(out, "{gap}({name}"),
        };
        if let Filter::Around(_, inner) = filter {
            print_inner(out, inner, depth + usize::from(filters.len() > 1))?;
        }
        out.push(')');
    }
    Ok(())
}

pub fn escaped(text: &OsStr) -> Result<String, Unprintable> {
    match text.to_str() {
        None => Err("it is not UTF-8"),
        Some(text) if text.len() > MAX_STRING_BYTES => Err("it is longer than the limit of 1,023 bytes"),
        Some(text) if !text.chars().all(Printable::is_visible) => Err("it holds a control character"),
        Some(text) => Ok(text.replace('\\', "\\\\").replace('"', "\\\"")),
    }
    .map_err(|why| Unprintable(text.into(), why))
}

/// A regex cannot hold a quote, and Seatbelt's dialect is not written down. So only what means the same in any.
fn name_pattern(name: &str) -> Result<String, Unprintable> {
    let piece = |character: char| match character {
        '0'..='9' | '_' | '-' => Ok(character.into()),
        '.' => Ok("\\.".into()),
        'a'..='z' | 'A'..='Z' => Ok(format!("[{}{}]", character.to_ascii_lowercase(), character.to_ascii_uppercase())),
        _ => Err(Unprintable(name.into(), "a name has only letters, digits, `.`, `_`, `-` and a final `*`")),
    };
    let (start, rest) = name.strip_suffix('*').map_or((name, ""), |start| (start, "[^/]*"));
    Ok(start.chars().map(piece).collect::<Result<String, _>>()? + rest)
}

impl fmt::Display for Unprintable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a macOS profile cannot name {}: {}", Printable(&self.0), self.1)
    }
}
