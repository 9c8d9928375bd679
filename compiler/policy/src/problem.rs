//! Diagnostics: the fault, its place and a way out.

use std::fmt;

use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme, LabeledSpan, NamedSource, Severity, SourceCode};
use porta_plan::Printable;

use crate::source::Origin;

/// Past this many, the rest are only counted.
const MAX_SHOWN: usize = 30;
const MAX_QUOTED: usize = 80;

#[derive(Clone, Debug)]
pub struct Problem {
    message: String,
    origin: Option<Origin>,
    help: Option<String>,
    severity: Severity,
}

#[derive(Clone, Debug, Default)]
pub struct Problems {
    shown: Vec<Problem>,
    unshown: usize,
    stopped: bool,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), origin: None, help: None, severity: Severity::Error }
    }

    pub fn at(self, origin: &Origin) -> Self {
        Self { origin: Some(origin.clone()), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Helps with the nearest of `known` if `word` looks like a slip for it, and otherwise lists them.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        match nearest(word, known.iter().copied()) {
            Some(nearest) => self.help(format!("did you mean `{nearest}`?")),
            None if known.is_empty() => self,
            None => self.help(format!("use one of: {}", known[..known.len().min(40)].join(", "))),
        }
    }

    pub fn render(&self, color: bool) -> String {
        if let Some(origin) = self.origin.as_ref().filter(|origin| origin.is_among_long_lines()) {
            let text = origin.displayed_text();
            let value: String = text.get(origin.span.clone()).unwrap_or_default().chars().take(MAX_QUOTED).collect();
            let message = format!("{origin}: {}{}{value}", self.message, if value.is_empty() { "" } else { ": " });
            return Self { message, origin: None, ..self.clone() }.render(color);
        }
        let source = self.origin.as_ref().map(|origin| NamedSource::new(origin.name(), origin.displayed_text()));
        let theme = if color { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(1).with_wrap_lines(false);
        let mut text = String::new();
        match handler.render_report(&mut text, &Rendered { problem: self, source }) {
            Ok(()) => text,
            Err(fmt::Error) => format!("{self}\n"),
        }
    }
}

pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(200).flat_map(char::to_lowercase).collect();
    let scored =
        known.into_iter().map(|candidate| (strsim::normalized_damerau_levenshtein(&word, candidate), candidate));
    scored.filter(|&(score, _)| score >= 0.55).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        if self.is_full() { self.unshown += 1 } else { self.shown.push(problem) }
    }

    pub fn is_empty(&self) -> bool {
        self.shown.is_empty()
    }

    /// Says that looking for more would take too long.
    pub(crate) fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn is_full(&self) -> bool {
        self.stopped || self.shown.len() == MAX_SHOWN
    }

    pub fn render(&self, color: bool) -> String {
        let mut parts: Vec<_> = self.shown.iter().map(|problem| problem.render(color)).collect();
        if self.unshown > 0 {
            parts.push(format!("  and at least {} more\n", self.unshown));
        }
        parts.join("\n")
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self { shown: vec![problem], ..Self::default() }
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.push(problem));
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}: ")?;
        }
        Printable(&self.message).fmt(f)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))
    }
}

#[derive(Debug)]
struct Rendered<'a> {
    problem: &'a Problem,
    source: Option<NamedSource<String>>,
}

impl fmt::Display for Rendered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.problem.message).fmt(f)
    }
}

impl std::error::Error for Rendered<'_> {}

impl Diagnostic for Rendered<'_> {
    fn severity(&self) -> Option<Severity> {
        Some(self.problem.severity)
    }

    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(Printable(self.problem.help.as_ref()?)))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.source.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.problem.origin.as_ref()?.span.clone()))))
    }
}
