//! Printing.

use std::io::{self, ErrorKind, IsTerminal, Write};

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

pub fn has_color() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
