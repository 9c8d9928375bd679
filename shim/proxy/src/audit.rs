//! The record of each decision, on disk before anything follows from it.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::mpsc;
use std::thread;
use std::time::SystemTime;

use porta_plan::Printable;
use serde_json::json;
use tokio::sync::oneshot;

use crate::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Allow,
    Deny,
    DenyQuietly,
    Error,
    Substitute,
}

type Entry = (String, oneshot::Sender<bool>);

/// The queue needs no limit: each entry has a connection waiting on it.
pub struct Audit(Option<mpsc::Sender<Entry>>);

impl Audit {
    pub fn new(file: Option<File>) -> Self {
        Self(file.map(|file| {
            let (entries, queue) = mpsc::channel();
            thread::spawn(move || write_in_groups(file, &queue));
            entries
        }))
    }

    /// An error means that nothing may proceed.
    pub async fn record(&self, decision: Decision, host: &str, port: u16, reason: &str) -> Result<(), Refusal> {
        let (name, verb) = match decision {
            Decision::Allow => ("allow", None),
            Decision::Deny => ("deny", Some("refused")),
            Decision::DenyQuietly => ("deny", None),
            Decision::Error => ("error", Some("could not reach")),
            Decision::Substitute => ("substitute", Some("sent to")),
        };
        if let Some(verb) = verb {
            let port = if port == 0 { String::new() } else { format!(":{port}") };
            porta_exec::say_while_running(format_args!("{verb} {}{port}: {}", Printable(host), Printable(reason)));
        }
        let Some(entries) = &self.0 else { return Ok(()) };
        let ts = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let line =
            json!({ "ts": ts, "host": Printable(host).to_string(), "port": port, "decision": name, "reason": reason });
        let (done, is_done) = oneshot::channel();
        let _ = entries.send((format!("{line}\n"), done));
        match is_done.await {
            Ok(true) => Ok(()),
            _ => Err(Refusal::by_policy("the audit file cannot be written, so nothing is let through")),
        }
    }
}

/// Entries that arrive during one sync share the next.
fn write_in_groups(mut file: File, queue: &mpsc::Receiver<Entry>) {
    let mut failed_last = false;
    while let Ok(first) = queue.recv() {
        let (lines, waiting): (String, Vec<_>) = std::iter::once(first).chain(queue.try_iter()).unzip();
        // A failed write may have left half a line.
        let lines = if failed_last { format!("\n{lines}") } else { lines };
        let written = file.write_all(lines.as_bytes()).and_then(|()| match file.sync_data() {
            // A pipe or a terminal has nothing to sync.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        });
        if let Some(error) = written.as_ref().err().filter(|_| !failed_last) {
            porta_exec::say(format_args!("cannot write the audit file, so connections are refused: {error}"));
        }
        failed_last = written.is_err();
        waiting.into_iter().for_each(|done| _ = done.send(!failed_last));
    }
}
