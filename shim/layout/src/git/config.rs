//! Git's config syntax, as git-config(1) gives it.

use std::ffi::OsString;
use std::io;
use std::iter::Peekable;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::Resolver;

const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Config {
    /// `section.subsection.name`, in lower case but for the subsection, and the value.
    pub entries: Vec<(String, PathBuf)>,
    /// Reading stopped at something that git would refuse, or might read in another way.
    pub malformed: bool,
}

impl Config {
    /// An absent file is an empty one.
    pub fn read(path: &Path, resolver: &mut Resolver) -> io::Result<Self> {
        Ok(resolver.read(path, MAX_BYTES)?.map(|bytes| Self::parse(&bytes)).unwrap_or_default())
    }

    pub fn parse(text: &[u8]) -> Self {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        let is_crlf = |at: usize| text[at..].starts_with(b"\r\n");
        let bytes = (0..text.len()).filter(|&at| !is_crlf(at)).map(|at| text[at]).chain([b'\n']);
        let mut entries = Vec::new();
        // Git keeps keys as C strings, so a NUL would cut one short.
        let malformed = Parser(bytes.peekable()).file(&mut entries).is_none() || text.contains(&0);
        Self { entries, malformed }
    }

    pub fn values<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = &'a Path> {
        self.entries.iter().filter(move |(key, _)| matches(pattern, key)).map(|(_, value)| value.as_path())
    }
}

pub fn matches(pattern: &str, key: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => key == pattern,
    }
}

struct Parser<I: Iterator<Item = u8>>(Peekable<I>);

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

impl<I: Iterator<Item = u8>> Parser<I> {
    fn file(&mut self, entries: &mut Vec<(String, PathBuf)>) -> Option<()> {
        let mut section = String::new();
        while let Some(&byte) = self.0.peek() {
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' => drop(self.0.next()),
                b'#' | b';' => drop(self.0.find(|&byte| byte == b'\n')),
                b'[' => section = self.section()?,
                _ if byte.is_ascii_alphabetic() => {
                    let key = format!("{section}.{}", self.name(b"-"));
                    while self.0.next_if(is_blank).is_some() {}
                    let value = match self.0.next()? {
                        b'\n' => Vec::new(),
                        b'=' => self.value()?,
                        _ => return None,
                    };
                    entries.push((key, OsString::from_vec(value).into()));
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn name(&mut self, also: &[u8]) -> String {
        let letters = std::iter::from_fn(|| self.0.next_if(|byte| byte.is_ascii_alphanumeric() || also.contains(byte)));
        letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
    }

    fn section(&mut self) -> Option<String> {
        self.0.next();
        let mut name = self.name(b"-.");
        while self.0.next_if(is_blank).is_some() {}
        if self.0.next_if_eq(&b'"').is_some() {
            name.push('.');
            loop {
                match self.0.next()? {
                    b'"' => break,
                    b'\n' => return None,
                    b'\\' => name.push(self.0.next_if(|&byte| byte != b'\n')?.into()),
                    byte => name.push(byte.into()),
                }
            }
        }
        self.0.next_if_eq(&b']').map(|_| name)
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
        loop {
            match self.0.next()? {
                b'\n' if quoted => return None,
                b'\n' => break,
                b'#' | b';' if !quoted => {
                    self.0.find(|&byte| byte == b'\n');
                    break;
                }
                byte if is_blank(&byte) && !quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.0.next()? {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'"' | b'\\') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            kept = value.len();
        }
        value.truncate(kept);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Vec<String> {
        let config = Config::parse(text.as_bytes());
        assert!(!config.malformed, "{text:?}");
        config.entries.iter().map(|(key, value)| format!("{key}={}", value.display())).collect()
    }

    #[test]
    fn each_spelling_of_a_setting_reads_the_same() {
        for text in [
            "[core]\n\thooksPath = a b\n",
            "\u{feff}[Core]\r\nHOOKSPATH=a b\r\n",
            "[core] hookspath = \"a b\" ; note",
            "# [x]\n[core]\nhookspath = a\\\n b  # note",
        ] {
            assert_eq!(parsed(text), ["core.hookspath=a b"]);
        }
    }

    #[test]
    fn subsections_keep_their_case_and_may_hold_brackets() {
        assert_eq!(parsed("[remote \"A]\\\"\"]url=x\n[a.B]c"), ["remote.A]\".url=x", "a.b.c="]);
    }

    #[test]
    fn what_git_might_read_otherwise_is_malformed() {
        for text in ["[remote \"o.uploadpack\0\"]\nurl=x", "[core\nx=1", "[a]\nb=\"x", "[a]\nb=\\q", "[a]\n1=2"] {
            assert!(Config::parse(text.as_bytes()).malformed, "{text:?}");
        }
    }
}
