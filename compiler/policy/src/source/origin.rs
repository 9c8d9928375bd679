//! Where a value was written.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use porta_plan::{Platform, Printable};

use super::{Key, Shape, file};

const MAX_LINE_SHOWN: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Flag,
    Project,
    Preset,
}

#[derive(Clone, Debug)]
pub struct Origin {
    document: Arc<Document>,
    pub(crate) span: Range<usize>,
    /// The platform under whose table it stands.
    pub(crate) only: Option<Platform>,
}

#[derive(Debug)]
struct Document {
    kind: Kind,
    name: String,
    text: String,
    directory: PathBuf,
    /// Never shown, because they may be secrets.
    hidden: OnceLock<Vec<Range<usize>>>,
    line_ends: OnceLock<Vec<usize>>,
}

impl Origin {
    pub(crate) fn of_file(kind: Kind, name: String, text: &str, directory: &Path) -> Self {
        let (text, directory) = (text.to_owned(), directory.to_owned());
        let document = Document { kind, name, text, directory, hidden: OnceLock::new(), line_ends: OnceLock::new() };
        Self { document: Arc::new(document), span: 0..0, only: None }
    }

    pub(crate) fn of_flag(key: &Key, value: &str, directory: &Path) -> Self {
        let flag = key.spelling();
        let text = if key.shape == Shape::Switch { flag.clone() } else { format!("{flag} {value}") };
        let span = if key.shape == Shape::Switch { 0 } else { flag.len() + 1 }..text.len();
        let secret = value.find('=').filter(|_| key.holds_secrets());
        let whole = Self::of_word(&text, directory);
        whole.document.hidden.get_or_init(|| secret.map(|at| span.start + at + 1..span.end).into_iter().collect());
        Self { span, ..whole }
    }

    pub(crate) fn of_word(word: &str, directory: &Path) -> Self {
        Self { span: 0..word.len(), ..Self::of_file(Kind::Flag, "command line".into(), word, directory) }
    }

    pub(crate) fn narrow(&self, span: Range<usize>) -> Self {
        Self { document: Arc::clone(&self.document), span, only: self.only }
    }

    pub fn kind(&self) -> Kind {
        self.document.kind
    }

    pub fn name(&self) -> String {
        Printable(&self.document.name).to_string()
    }

    /// What relative paths here are relative to.
    pub fn directory(&self) -> &Path {
        &self.document.directory
    }

    /// A generated file may have all its rules on one line, which would be shown again for each fault.
    pub(crate) fn is_among_long_lines(&self) -> bool {
        let (before, after) = self.document.text.as_bytes().split_at(self.span.start.min(self.document.text.len()));
        let is_line_end = |byte: &u8| *byte == b'\n';
        let mut near = before.rsplit(is_line_end).take(2).chain(after.split(is_line_end).take(2));
        self.kind() != Kind::Flag && near.any(|line| line.len() > MAX_LINE_SHOWN)
    }

    /// The whole document with secrets and terminal controls blotted out, byte for byte so that spans still fit.
    pub(crate) fn displayed_text(&self) -> String {
        let Document { text, hidden, kind, .. } = &*self.document;
        let mut is_hidden = vec![false; text.len()];
        for range in hidden.get_or_init(|| file::secret_values(text)) {
            is_hidden[range.clone()].fill(true);
        }
        let mut displayed = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            let is_layout = *kind != Kind::Flag && (matches!(character, '\n' | '\t') || text[at..].starts_with("\r\n"));
            if is_layout || (Printable::is_visible(character) && !is_hidden[at]) {
                displayed.push(character);
            } else {
                displayed.extend(std::iter::repeat_n(if is_hidden[at] { '*' } else { '?' }, character.len_utf8()));
            }
        }
        displayed
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Document { text, line_ends, .. } = &*self.document;
        if self.kind() == Kind::Flag {
            return f.write_str(&self.displayed_text());
        }
        let line_ends = line_ends.get_or_init(|| text.match_indices('\n').map(|(at, _)| at).collect());
        write!(f, "{}:{}", self.name(), line_ends.partition_point(|&end| end < self.span.start) + 1)
    }
}
