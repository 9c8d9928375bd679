//! How a run ended, for `--report` and for the exit code.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use porta_plan::{Gap, Limit, Printable, REFUSED, codec};
use serde::{Deserialize, Serialize};

use crate::{Context, say};

const TIMED_OUT: u8 = 124;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Exited,
    Signalled,
    Timeout,
    Limit,
    NotStarted,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    /// As a shell shows it.
    pub exit_code: u8,
    pub signal: Option<i32>,
    pub limit: Option<Limit>,
    pub error: Option<String>,
    /// The accepted gaps that were open in this run.
    pub gaps: BTreeSet<Gap>,
    pub held: Vec<Held>,
    /// Whether the sandbox refused the command anything. Only with `--why` is it known not to have.
    pub denied: Option<bool>,
    pub denials: Vec<Denial>,
    /// The allowed hosts that the proxy could not reach, each with the cause.
    pub unreached: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Denial {
    pub access: String,
    pub target: String,
    pub rule: String,
    pub remedy: Option<Remedy>,
}

/// A flag's long name, and its value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Remedy {
    pub flag: String,
    pub value: String,
}

impl Remedy {
    pub fn new(flag: &str, value: impl fmt::Display) -> Self {
        Self { flag: flag.into(), value: value.to_string() }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.access, Printable(&self.target), self.rule)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flag, value } = self;
        let flag = if flag == "mount" { "-v".into() } else { format!("--{flag}") };
        // The command chose the value, and the user may paste it.
        match value.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c)) {
            true => write!(f, "allow it with {flag} {value}"),
            false => write!(f, "allow it with {flag} '{}'", Printable(value.replace('\'', r"'\''"))),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Held {
    pub path: String,
    /// `None` if it could not be moved, and is still in effect.
    pub moved_to: Option<String>,
    pub remedy: Option<Remedy>,
}

impl Report {
    pub fn new(outcome: Outcome, exit_code: u8) -> Self {
        Self {
            outcome,
            exit_code,
            signal: None,
            limit: None,
            error: None,
            gaps: BTreeSet::new(),
            held: Vec::new(),
            denied: None,
            denials: Vec::new(),
            unreached: Vec::new(),
        }
    }

    pub fn signalled(signal: i32) -> Self {
        Self { signal: Some(signal), ..Self::new(Outcome::Signalled, 128 + signal as u8) }
    }

    pub fn timed_out() -> Self {
        Self { limit: Some(Limit::Timeout), ..Self::new(Outcome::Timeout, TIMED_OUT) }
    }

    /// `signal` is the one that the exit code stands for.
    pub fn at_limit(self, limit: Limit, signal: i32) -> Self {
        Self { outcome: Outcome::Limit, limit: Some(limit), exit_code: 128 + signal as u8, ..self }
    }

    pub fn not_started(exit_code: u8, error: String) -> Self {
        Self { error: Some(error), ..Self::new(Outcome::NotStarted, exit_code) }
    }

    pub fn refused(error: String) -> Self {
        Self::not_started(REFUSED, error)
    }

    /// Says the error, if there is one, writes the file, and returns the exit code.
    pub fn announce(&self, file: Option<ReportFile>) -> u8 {
        self.error.iter().for_each(say);
        file.into_iter().for_each(|file| file.write(self));
        self.exit_code
    }
}

/// Opened and emptied before the run, so that an older report is never taken for this one.
pub struct ReportFile(File);

impl ReportFile {
    pub fn create(path: &Path) -> Result<Self, String> {
        open_for_writing(path, "report", false).map(Self)
    }

    pub fn write(mut self, report: &Report) {
        let json = serde_json::to_string(report).map_err(std::io::Error::from);
        let written = json.and_then(|json| self.0.write_all((json + "\n").as_bytes()));
        if let Err(error) = written {
            say(format_args!("cannot write the report: {error}"));
        }
        // Where it could not be protected, the command may have written more than we have. A pipe has no position.
        let _ = self.0.stream_position().and_then(|end| self.0.set_len(end));
    }
}

pub(crate) fn open_for_writing(path: &Path, what: &str, append: bool) -> Result<File, String> {
    let mut options = File::options();
    if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|stream| path.starts_with(stream)) {
        options.append(true);
    } else if is_an_input(path) {
        return Err(format!("{} is a policy, a plan or a module; name another file for the {what}", Printable(path)));
    } else {
        // An earlier run may have left a symlink here, aimed at a file that it could not write itself.
        options.write(true).create(true).append(append).truncate(!append).custom_flags(libc::O_NOFOLLOW);
    }
    match options.open(path) {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
            Err(format!("the {what} {} is a symlink; remove it", Printable(path)))
        }
        opened => opened.context(|| format!("cannot write the {what} {}", Printable(path))),
    }
}

/// `--report plan.bin` is an easy slip.
fn is_an_input(path: &Path) -> bool {
    let has_its_name = path.extension().is_some_and(|end| ["toml", "plan", "wasm"].iter().any(|known| end == *known));
    let mut start = [0; codec::MAGIC.len()];
    path.symlink_metadata().is_ok_and(|found| found.is_file())
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start == *codec::MAGIC || (has_its_name && start[0] != b'{'))
}
