//! Files of `KEY=VALUE` lines. Nothing in a value is expanded, so a file cannot name a variable of the host.

use std::fmt;

pub const MAX_BYTES: usize = 1 << 20;

/// Never holds any of the file's text, which may be secret.
#[derive(Debug, PartialEq)]
pub struct Error {
    pub line: usize,
    pub cause: &'static str,
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'))
}

pub fn parse(text: &str) -> Result<Vec<(String, String)>, Error> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let mut variables = Vec::new();
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let variable = assignment(line, &mut lines.by_ref().map(|(_, line)| line));
        variables.push(variable.map_err(|cause| Error { line: number, cause })?);
    }
    Ok(variables)
}

fn assignment<'a>(line: &'a str, more: &mut impl Iterator<Item = &'a str>) -> Result<(String, String), &'static str> {
    let (name, value) = line.split_once('=').ok_or("expected KEY=VALUE")?;
    let name = match name.trim_end().split_once(char::is_whitespace) {
        Some(("export", name)) => name.trim_start(),
        _ => name.trim_end(),
    };
    if !is_variable_name(name) {
        return Err("what stands before `=` is not a variable's name");
    }
    let value = match value.trim_start().split_at_checked(1) {
        Some(("\"", rest)) => quoted('"', rest, more)?,
        Some(("'", rest)) => quoted('\'', rest, more)?,
        _ => {
            let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with(char::is_whitespace));
            value[..comment.map_or(value.len(), |(at, _)| at)].trim().to_owned()
        }
    };
    if value.contains(['\0', '\r']) {
        return Err("the value holds a NUL or a bare carriage return");
    }
    Ok((name.to_owned(), value))
}

fn quoted<'a>(quote: char, first: &'a str, more: &mut impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in std::iter::once(first).chain(more) {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            if character == quote {
                let after = characters.as_str().trim_start();
                let ends = after.is_empty() || after.starts_with('#');
                return if ends { Ok(value) } else { Err("there is text after the closing quote") };
            }
            if character != '\\' || quote != '"' {
                value.push(character);
                continue;
            }
            match characters.next() {
                Some('n') => value.push('\n'),
                Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
                other => value.extend(std::iter::once('\\').chain(other)),
            }
        }
        value.push('\n');
    }
    Err("the quote is never closed")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> String {
        let variables = parse(text).unwrap();
        assert_eq!((variables.len(), variables[0].0.as_str()), (1, "A"), "{text:?}");
        variables[0].1.clone()
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        for text in [
            "A=b c",
            "\u{feff}A=b c\r\n",
            "\n# note\n  A = b c  \n",
            "export A=b c",
            "export\tA='b c'",
            "A=\"b c\" # note",
            "A=b c # note",
        ] {
            assert_eq!(value(text), "b c");
        }
    }

    #[test]
    fn values_are_text() {
        assert_eq!(value("A=$HOME#x=y"), "$HOME#x=y");
        assert_eq!(value("A="), "");
        assert_eq!(value("A=é"), "é");
        assert_eq!(value(r"A='a\n'"), r"a\n");
        assert_eq!(value(r#"A="a\n\"C:\dir""#), "a\n\"C:\\dir");
        assert_eq!(value("A=\"one\r\n# two\""), "one\n# two");
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["A=1\nB", "A=1\n1B=2", "A=1\nB=\"open\nC=3", "A=1\nB='x'y", "A=1\nB=2\rC=3"] {
            assert_eq!(parse(text).unwrap_err().line, 2, "{text:?}");
        }
    }
}
