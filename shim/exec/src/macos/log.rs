//! The kernel's violation lines, from the system's log.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::say;

pub const PROGRAM: &str = "/usr/bin/log";

/// Those that bear `mark`, of the last `span`. The kernel wrote them, so the command cannot forge one.
pub fn violations(mark: &str, span: Duration) -> Option<Vec<String>> {
    let predicate = format!("processID == 0 AND eventMessage ENDSWITH \"{mark}\"");
    let last = format!("{}m", span.as_secs() / 60 + 1);
    let mut log = Command::new(PROGRAM);
    log.args(["show", "--style", "ndjson", "--last", &last, "--predicate", &predicate])
        .env_clear()
        .stdin(Stdio::null());
    let Some(output) = log.output().ok().filter(|output| output.status.success()) else {
        say("--why cannot read the system's log, so what the kernel refused is not listed");
        return None;
    };
    let events = output.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Value>);
    let line = |event: Value| Some(event["eventMessage"].as_str()?.strip_suffix(mark)?.trim_end().to_owned());
    Some(events.filter_map(line).collect())
}
