//! Asking before a name is held.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::termios::{FlushArg, tcflush};
use porta_plan::Printable;

use super::processes::{self, Signals};
use super::sys;
use super::terminal::Terminal;

const PATIENCE: Duration = Duration::from_secs(30);

/// Who made a file cannot be told, so the user is asked. Silence, a signal and any other answer all mean "hold".
pub fn user_keeps(paths: &BTreeSet<PathBuf>, terminal: &Terminal, signals: &Signals, supervisor: &UnixStream) -> bool {
    let [stdin, stdout, _] = sys::stdio();
    if !terminal.take_unless_in_background() {
        return false;
    }
    while signals.next().is_some() {}
    let list: String = paths.iter().map(|path| format!("  {}\r\n", Printable(path))).collect();
    let question = format!(
        "porta: these appeared during the run, and can run code later:\r\n{list}Hold them, by renaming? [Y/n] "
    );
    // Nothing typed before the question answers it.
    let _ = tcflush(stdin, FlushArg::TCIFLUSH).and(nix::unistd::write(stdout, question.as_bytes()));
    let mut answer = [0; 64];
    processes::ready([stdin, signals.as_fd(), supervisor.as_fd()], Some(PATIENCE)) == [true, false, false]
        && nix::unistd::read(stdin, &mut answer)
            .is_ok_and(|length| matches!(answer[..length].trim_ascii(), b"n" | b"N" | b"no"))
}
