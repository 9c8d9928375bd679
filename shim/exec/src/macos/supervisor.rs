//! Standing in for the command, which stays in the caller's process group.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid};
use porta_plan::{Limit, Policy};

use super::sys;
use crate::helper::Ready;
use crate::refusals::Refusals;
use crate::report::{Outcome, Report};
use crate::sys::{Status, kill, set_ignored, wait};
use crate::{Context, limits, proxy, say_while_running};

const SAMPLE_EVERY: Duration = Duration::from_millis(250);
#[rustfmt::skip]
const PASSED_ON: [Signal; 10] = [
    Signal::SIGALRM, Signal::SIGCONT, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM,
    Signal::SIGTSTP, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGWINCH,
];

pub struct Supervisor {
    signals: UnixStream,
    received: BTreeSet<i32>,
    pub started: Instant,
}

impl Supervisor {
    pub fn new() -> Result<Self, String> {
        // What the caller ignores, the command inherits ignored. A write to a closed pipe must not end us.
        let wanted = PASSED_ON.into_iter().chain([Signal::SIGPIPE]).filter(|&signal| !sys::is_ignored(signal));
        let signals = sys::catch_signals(wanted.chain([Signal::SIGCHLD])).context(|| "cannot take over signals")?;
        Ok(Self { signals, received: BTreeSet::new(), started: Instant::now() })
    }

    /// The proxy may be waiting for a passphrase.
    pub fn await_ready(&mut self, proxy: &UnixStream) -> Result<Ready, String> {
        loop {
            let has_request = self.wait_for(Some(proxy), None);
            if self
                .next_signals()
                .iter()
                .any(|(signal, _)| matches!(*signal, libc::SIGHUP | libc::SIGINT | libc::SIGTERM))
            {
                return Err("interrupted while the proxy was starting".into());
            }
            if has_request && let Some(started) = proxy::serve_one(proxy, drop).ok_or(proxy::ENDED_EARLY)? {
                return started;
            }
        }
    }

    /// Returns when no process of the run is left.
    pub fn see_out(
        &mut self,
        command: Pid,
        mark: &str,
        policy: &Policy,
        mut proxy: Option<&UnixStream>,
        refusals: &mut Refusals,
    ) -> Report {
        let timeout = policy.limits.get(&Limit::Timeout).map(|&seconds| Duration::from_secs(seconds.into()));
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let max_bytes = policy.limits.get(&Limit::MaxMemoryMb).map(|&mib| u64::from(mib) << 20);
        let mut sample = max_bytes.map(|_| Instant::now());
        let mut error = None;
        let report = loop {
            let has_request = self.wait_for(proxy, deadline.into_iter().chain(sample).min());
            let note = |note| refusals.note(note);
            if proxy.take_if(|socket| has_request && proxy::serve_one(socket, note).is_none()).is_some() {
                say_while_running(proxy::HAS_ENDED);
                error = Some(proxy::ENDED_FIRST.into());
            }
            self.pass_on_signals(command);
            if let Some((report, cpu_seconds)) = follow(command) {
                break limits::blame(&policy.limits, report, cpu_seconds);
            }
            let now = Instant::now();
            let is_over = sample.as_mut().filter(|due| **due <= now).is_some_and(|due| {
                *due = now + SAMPLE_EVERY;
                Some(processes(mark).into_iter().map(sys::footprint).sum()) > max_bytes
            });
            if is_over || deadline.is_some_and(|deadline| deadline <= now) {
                kill(command.as_raw(), libc::SIGKILL);
                let _ = wait(command.as_raw(), 0);
                let killed = Report::signalled(libc::SIGKILL);
                break if is_over { killed.at_limit(Limit::MaxMemoryMb, libc::SIGKILL) } else { Report::timed_out() };
            }
        };
        end_processes(mark);
        Report { error, ..report }
    }

    /// Until a signal comes, or `until`. Returns whether the proxy has something to say.
    fn wait_for(&self, proxy: Option<&UnixStream>, until: Option<Instant>) -> bool {
        let sockets = [&self.signals].into_iter().chain(proxy);
        let mut polled = Vec::from_iter(sockets.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)));
        let left = until.map(|until| until.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
        let _ = poll(&mut polled, left.map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX)));
        polled.get(1).is_some_and(|proxy| proxy.any() == Some(true))
    }

    /// Each with whether a process sent it.
    fn next_signals(&mut self) -> Vec<(i32, bool)> {
        let mut bytes = Vec::new();
        let _ = self.signals.read_to_end(&mut bytes);
        bytes.as_chunks().0.iter().map(|&[signal, by_process]| (signal.into(), by_process != 0)).collect()
    }

    fn pass_on_signals(&mut self, command: Pid) {
        for (signal, by_process) in self.next_signals() {
            self.received.insert(signal);
            // What the terminal sends has reached the whole group already.
            let is_for_us_alone = by_process || matches!(signal, libc::SIGALRM | libc::SIGHUP);
            if is_for_us_alone && !matches!(signal, libc::SIGCHLD | libc::SIGPIPE) {
                kill(command.as_raw(), signal);
            }
        }
    }

    /// Dies of the command's signal if that came from outside, because that is how a shell knows to leave a loop.
    pub fn end_like(self, report: &Report) {
        if let (Outcome::Signalled, Some(signal)) = (report.outcome, report.signal)
            && self.received.contains(&signal)
        {
            set_ignored(signal, false);
            kill(getpid().as_raw(), signal);
        }
    }
}

/// Stops while the command is stopped. Once it has ended, says how, and how many CPU seconds it used.
fn follow(command: Pid) -> Option<(Report, f64)> {
    match wait(command.as_raw(), libc::WNOHANG | libc::WUNTRACED).ok()?? {
        (_, Status::Exited(code), cpu_seconds) => Some((Report::new(Outcome::Exited, code), cpu_seconds)),
        (_, Status::Killed(signal), cpu_seconds) => Some((Report::signalled(signal), cpu_seconds)),
        (_, Status::Stopped(signal), _) => {
            // We catch SIGTSTP, so that would not stop us.
            kill(getpid().as_raw(), if signal == libc::SIGTSTP { libc::SIGSTOP } else { signal });
            None
        }
        (_, Status::Continued, _) => None,
    }
}

/// Whatever their parent or session, the run's processes are those that may look up its mark and not a name beside it.
fn processes(mark: &str) -> Vec<Pid> {
    let [own, other] = [mark, &format!("{mark}-not")].map(|name| CString::new(name).unwrap_or_default());
    let is_ours =
        |&pid: &Pid| sys::may_look_up(pid, &other) == Some(false) && sys::may_look_up(pid, &own) == Some(true);
    sys::all_processes().into_iter().filter(is_ours).collect()
}

fn end_processes(mark: &str) {
    const ROUNDS: usize = 1000;
    for left in std::iter::repeat_with(|| processes(mark)).take(ROUNDS).take_while(|left| !left.is_empty()) {
        left.iter().for_each(|pid| kill(pid.as_raw(), libc::SIGKILL));
        std::thread::sleep(Duration::from_millis(1));
    }
}
