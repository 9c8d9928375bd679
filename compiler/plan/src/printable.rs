//! Users' text, made safe for a terminal and for a format with one rule a line.

use std::ffi::OsStr;
use std::fmt::{self, Write};

/// Escapes control characters, invisible characters and bytes that are not UTF-8.
pub struct Printable<T>(pub T);

/// One word of a plan: like [`Printable`], and in double quotes if it could be read as anything but one word.
pub struct Quoted<T>(pub T);

impl Printable<char> {
    /// Whether a terminal shows the character as itself.
    pub fn is_visible(character: char) -> bool {
        let reorders_or_hides = matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        );
        !character.is_control() && !reorders_or_hides
    }
}

/// Most words are, and need no closer look.
#[inline]
pub(crate) fn as_plain_word(text: &OsStr) -> Option<&str> {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
    text.to_str().filter(|word| !word.is_empty() && word.as_bytes().iter().all(is_plain))
}

fn escape(text: &OsStr, also: &[char], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for chunk in text.as_encoded_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if Printable::is_visible(character) && !also.contains(&character) {
                f.write_char(character)?;
            } else {
                write!(f, "{}", character.escape_default())?;
            }
        }
        write!(f, "{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

impl<T: AsRef<OsStr>> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(self.0.as_ref(), &[], f)
    }
}

impl<T: AsRef<OsStr>> fmt::Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.as_ref();
        let plain = |character: char| {
            Printable::is_visible(character) && !character.is_whitespace() && !matches!(character, '"' | '\\')
        };
        match as_plain_word(text).or_else(|| text.to_str().filter(|word| !word.is_empty() && word.chars().all(plain))) {
            Some(word) => f.write_str(word),
            None => {
                f.write_char('"')?;
                escape(text, &['"', '\\'], f)?;
                f.write_char('"')
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn ordinary_words_are_left_alone() {
        assert_eq!(Quoted("/srv/données/p[1]").to_string(), "/srv/données/p[1]");
    }

    #[test]
    fn anything_that_could_start_a_new_word_or_line_is_quoted() {
        assert_eq!(Quoted("").to_string(), r#""""#);
        assert_eq!(Quoted("a b").to_string(), r#""a b""#);
        assert_eq!(Quoted("a\nmount \"/\\").to_string(), r#""a\nmount \"/\\""#);
        assert_eq!(Quoted(OsStr::from_bytes(b"a\xff")).to_string(), r#""a\xff""#);
    }

    #[test]
    fn terminal_escapes_and_reordering_marks_are_spelt_out() {
        assert_eq!(Printable("\x1b[2J\u{202e}x").to_string(), r"\u{1b}[2J\u{202e}x");
    }
}
