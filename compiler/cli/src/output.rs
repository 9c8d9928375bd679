//! Printing.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use porta_policy::Problem;

use crate::Outcome;

/// Writes to stdout, and succeeds. A reader that has left is no fault.
pub fn print(text: &str) -> Outcome {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Problem::new(format!("cannot write to stdout: {error}")).into())
        }
        _ => Ok(0),
    }
}

pub fn print_json(json: serde_json::Result<String>) -> Outcome {
    print(&(json.map_err(|error| Problem::new(error.to_string()))? + "\n"))
}

pub fn complain(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A long list would bury the plan.
pub fn warn(warnings: impl IntoIterator<Item = Problem>) {
    let mut shown = porta_policy::Problems::default();
    shown.extend(warnings);
    if !shown.is_empty() {
        complain(&shown.render(has_color()));
    }
}

pub fn has_color() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Only a file that starts with `kind` is replaced.
pub fn replace_file(path: &Path, kind: &[u8], bytes: &[u8]) -> io::Result<()> {
    if ["/dev/stdout", "/dev/null", "/dev/fd"].iter().any(|stream| path.starts_with(stream)) {
        return fs::write(path, bytes);
    }
    if path.is_file() {
        let mut start = Vec::new();
        File::open(path)?.take(kind.len() as u64).read_to_end(&mut start)?;
        if !kind.starts_with(&start) {
            return Err(io::Error::other("it exists and is not a plan; remove it first"));
        }
    }
    write_by_rename(path, bytes, 0o666)
}

/// Nothing ever reads half of it, and a symlink that a run left here is not followed. The umask applies to `mode`.
pub fn write_by_rename(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(directory)?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
