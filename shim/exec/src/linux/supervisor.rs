//! The process that the caller sees. It behaves as the command does.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpid};
use porta_plan::{Handoff, Limit, Network};

use super::cgroup::Cgroup;
use super::messages::{Event, Forward};
use super::processes::{self, Signals};
use super::proxy::ProxyProcess;
use super::terminal::Terminal;
use super::witness::Witness;
use super::{Mode, init, namespaces, sys};
use crate::report::{Outcome, Report};
use crate::{Context, Run, channel, handover};

pub struct Supervisor<'a> {
    run: &'a Run,
    signals: Signals,
    terminal: Terminal,
    cgroup: Option<Cgroup>,
    witness: Option<Witness>,
    /// The signals that came from outside, as bits.
    received: u128,
}

impl<'a> Supervisor<'a> {
    pub fn new(run: &'a Run) -> Result<Self, String> {
        let signals = Signals::take_over().context(|| "cannot take over signals")?;
        if run.serve.is_some() {
            let _ = nix::sys::prctl::set_name(c"porta-exec");
        }
        let cgroup = run.plan.policy.limits.get(&Limit::MaxMemoryMb).map(|&mib| Cgroup::create(mib)).transpose()?;
        Ok(Self { run, signals, terminal: Terminal::find(), cgroup, witness: None, received: 0 })
    }

    /// Runs the command to its end. An error is the host's reason for refusing namespaces, and nothing has run.
    pub(super) fn attempt(&mut self, mode: Mode<'_>) -> Result<Report, String> {
        if mode.confinement(self.run).broker.is_some() && self.run.serve.is_none() {
            return Err(self.become_broker(mode));
        }
        let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let flags =
            if mode.has_namespaces() { namespaces::flags(&self.run.linux().namespaces) } else { CloneFlags::empty() };
        // With no PID namespace to end them, the command's processes fall to us if it kills init.
        let others = (!mode.has_namespaces()).then(processes::adopt_orphans).transpose()?;
        let proxy = match &self.run.plan.policy.network {
            Network::Proxy(policy) if !matches!(mode, Mode::NoBroker(_)) => {
                match ProxyProcess::start(self.run, policy, self.run.linux().proxy.as_ref(), mode.has_namespaces()) {
                    Ok(proxy) => Some(proxy),
                    Err(error) => return Ok(Report::refused(error)),
                }
            }
            _ => None,
        };
        let (identity, mut ours) = (namespaces::Identity::current(), Some(ours));
        let start = || {
            ours.take();
            let (signals, cgroup) = (&self.signals, self.cgroup.as_ref());
            init::Init {
                run: self.run,
                mode,
                identity,
                signals,
                terminal: &self.terminal,
                cgroup,
                proxy: proxy.as_ref().map(|proxy| &proxy.socket),
                socket: &theirs,
            }
            .run();
        };
        let init = sys::fork(flags, start).context(|| "cannot create them")?;
        drop(theirs);
        let ending = ours.and_then(|socket| self.stand_in(init, &socket));
        self.witness = None;
        if let Some(mut proxy) = proxy {
            proxy.has_served = matches!(&ending, Some(Ok(report)) if report.outcome != Outcome::NotStarted);
        }
        let status = sys::wait(init.as_raw(), 0);
        others.inspect(|others| processes::end_children(others));
        self.terminal.take_back_if_abandoned();
        ending.unwrap_or_else(|| {
            let signal =
                if let Ok(Some((_, sys::Status::Killed(signal), _))) = status { signal } else { libc::SIGKILL };
            let error = "the sandbox's init was killed, so protected names that the command created were not held";
            Ok(Report { error: Some(error.into()), ..Report::signalled(signal) })
        })
    }

    /// Starts over as `porta-broker`, which is this program with the broker's code in it. Returns why it could not.
    fn become_broker(&mut self, mode: Mode<'_>) -> String {
        if let Err(error) = handover::sibling("porta-broker").and_then(|path| path.metadata()) {
            return format!("porta-broker is not beside porta-exec: {error}");
        }
        let no_namespaces = if let Mode::NoNamespaces(reason) = mode { Some(reason.to_owned()) } else { None };
        let handoff = Handoff { no_namespaces, ..self.run.handoff_onward() };
        self.cgroup.iter().for_each(Cgroup::remove);
        let _ = self.signals.hand_back();
        let Err(error) = handover::exec("porta-broker", &self.run.plan, &handoff, std::env::args_os().skip(1));
        let _ = Signals::take_over();
        format!("cannot start porta-broker: {error}")
    }

    fn stand_in(&mut self, init: Pid, socket: &UnixStream) -> Option<Result<Report, String>> {
        loop {
            let [has_signal, has_event] = processes::ready([self.signals.as_fd(), socket.as_fd()], None);
            let was_continued = has_signal && self.forward_signals(init, socket);
            if !has_event {
                continue;
            }
            match channel::receive(socket)? {
                Event::Unavailable(reason) => return Some(Err(reason)),
                Event::Ended(report) => return Some(Ok(report)),
                Event::Settled => {
                    processes::release_stdio();
                    self.witness = Witness::start(&self.signals, socket);
                }
                Event::Stopped(signal) if !was_continued => self.stop_like_the_command(signal, init, socket),
                Event::Stopped(_) | Event::Continued => {}
                // A script that runs us has lost the terminal to the command, and must be interrupted too.
                Event::Keyboard(signal) => sys::kill(0, signal),
            }
        }
    }

    /// Returns whether SIGCONT was among them.
    fn forward_signals(&mut self, init: Pid, socket: &UnixStream) -> bool {
        let mut was_continued = false;
        while let Some(info) = self.signals.next() {
            let signal = info.ssi_signo.cast_signed();
            if signal == libc::SIGCHLD {
                continue;
            }
            let witnessed = self.witness.as_mut().map(|witness| witness.received(signal));
            self.received |= 1 << signal;
            was_continued |= signal == libc::SIGCONT;
            let is_ours = info.ssi_code == libc::SI_USER && info.ssi_pid.cast_signed() == getpid().as_raw();
            let is_wake_up = signal == libc::SIGCONT && (1..libc::SI_KERNEL).contains(&info.ssi_code);
            if is_ours || is_wake_up {
                continue;
            }
            if signal == libc::SIGCONT {
                self.terminal.hand_over_again(init);
            }
            // Of the kernel's signals, only a hang-up and a timer are aimed at one process.
            let from_terminal = info.ssi_code == libc::SI_KERNEL && !matches!(signal, libc::SIGHUP | libc::SIGALRM);
            channel::send(socket, &Forward { signal, to_group: witnessed.unwrap_or(from_terminal) });
        }
        was_continued
    }

    fn stop_like_the_command(&mut self, signal: i32, init: Pid, socket: &UnixStream) {
        // Whatever init says next makes the stop stale: the command was continued, or has ended.
        sys::continue_on_input(socket, true);
        let has_news = || processes::ready([socket.as_fd()], Some(Duration::ZERO)) == [true];
        if !has_news() {
            let whole_job = self.terminal.take_back() && signal != libc::SIGSTOP;
            self.signals.suffer(signal, if whole_job { 0 } else { getpid().as_raw() });
            self.terminal.hand_over_again(init);
            // Nobody continued us: in a process group with no shell behind it, the terminal's stops do nothing.
            if !self.signals.is_pending(Signal::SIGCONT) {
                channel::send(socket, &Forward { signal: libc::SIGCONT, to_group: self.terminal.is_handed_over() });
            }
        }
        sys::continue_on_input(socket, false);
    }

    /// Dies of the command's signal if that came from outside, because that is how a shell knows to leave a loop.
    pub fn end_like(self, report: &Report) {
        drop(self.cgroup);
        if let (Outcome::Signalled, Some(signal)) = (report.outcome, report.signal)
            && (self.received & 1 << signal != 0 || signal == libc::SIGINT)
        {
            let _ = nix::sys::prctl::set_dumpable(false);
            sys::set_ignored(signal, false);
            self.signals.suffer(signal, getpid().as_raw());
        }
    }
}
