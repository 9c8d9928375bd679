//! The sandbox's first process: the steps of a launch, then upkeep, then the end.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::unistd::{Pid, getpgid, getpgrp, setpgid};
use porta_layout::Layout;
use porta_plan::linux::{Namespace, rights};
use porta_plan::{Gap, Limit, Printable};

use super::brokering::{self, Assignment, Findings};
use super::ceilings::Ceilings;
use super::cgroup::Cgroup;
use super::command::Command;
use super::messages::{Event, Forward};
use super::mounts::Mounts;
use super::namespaces::{self, Identity};
use super::processes::{self, Signals};
use super::sys::{self, Status};
use super::terminal::Terminal;
use super::watch::Watch;
use super::{Failure, Mode, notices, proxy, question, ruleset};
use crate::report::{Outcome, Report};
use crate::scratch::Scratch;
use crate::{Context, Run, channel, hold, say_while_running, summary};

/// Most commands end before this, and pay nothing for upkeep.
const SETTLING: Duration = Duration::from_millis(10);

pub(super) struct Init<'a> {
    pub run: &'a Run,
    pub mode: Mode<'a>,
    pub identity: Identity,
    pub signals: &'a Signals,
    pub terminal: &'a Terminal,
    pub cgroup: Option<&'a Cgroup>,
    pub proxy: Option<&'a UnixStream>,
    pub socket: &'a UnixStream,
}

struct Running<'a> {
    command: Pid,
    /// As it is numbered here.
    callers_group: Pid,
    watch: Watch<'a>,
    findings: Arc<Findings>,
    ceilings: Ceilings<'a>,
    gaps: BTreeSet<Gap>,
    /// Until it dies.
    proxy: Option<&'a UnixStream>,
    _scratch: Option<Scratch>,
    /// When upkeep starts, until it has.
    settles: Option<Instant>,
}

impl<'a> Init<'a> {
    pub fn run(&self) {
        let mut published = Vec::new();
        let event = match self.launch(&mut published) {
            Ok(running) => Event::Ended(self.see_out(running)),
            Err(Failure::NotStarted(report)) => Event::Ended(*report),
            Err(Failure::Unavailable(reason)) => Event::Unavailable(reason),
        };
        published.iter().for_each(|file| _ = std::fs::remove_file(file));
        channel::send(self.socket, &event);
    }

    /// `published` gets the files that it writes on the host.
    fn launch(&self, published: &mut Vec<PathBuf>) -> Result<Running<'a>, Failure> {
        let Self { run, mode, .. } = *self;
        let confinement = mode.confinement(run);
        if mode.has_namespaces() {
            self.identity.enter(&run.linux().namespaces).map_err(Failure::Unavailable)?;
        } else {
            processes::adopt_orphans()?;
        }
        let broker = confinement.broker.as_ref().zip(run.serve);
        broker.map(|_| brokering::check_host(mode.has_namespaces())).transpose().map_err(Failure::Unavailable)?;
        // This process holds the caller's environment, and outlives a `pkill porta-exec` in order to clean up.
        prctl::set_dumpable(false)
            .and(prctl::set_name(if broker.is_some() { c"porta-broker" } else { c"porta-init" }))
            .context(|| "cannot hide init")?;

        let ceilings = Ceilings::prepare(&run.plan.policy.limits, self.cgroup, mode, broker.is_some())?;
        let mut layout = Layout::new(&run.plan, &run.launch)?;
        let needs_scratch = run.plan.policy.private_tmp && matches!(mode, Mode::NoNamespaces(_));
        let scratch = needs_scratch.then(Scratch::new).transpose()?;
        scratch.iter().try_for_each(|scratch| layout.replace_private_tmp(&scratch.tmp()))?;
        let gaps = notices::open_gaps(run, mode, &layout)?;
        let mut mounts = mode.has_namespaces().then(|| self.mount(&layout)).transpose()?;
        let mut build = |plan| ruleset::build(plan, &mut layout, &run.launch.roots, mode.has_namespaces());
        let (ruleset, granted) = build(&confinement.landlock)?;
        let brokers_ruleset = broker.map(|(broker, _)| build(&broker.landlock)).transpose()?;
        let met = self.proxy.map(|proxy| self.meet_proxy(proxy, mounts.as_mut(), published)).transpose()?;
        let (mut env, proxy) = met.unzip();
        scratch.iter().for_each(|scratch| scratch.name_in(env.get_or_insert_with(|| run.env.clone())));
        notices::before_run(run, mode, &layout, &gaps);

        // Init always leaves the caller's process group, so that it survives a SIGKILL sent there. The command leaves
        // too if it takes the terminal, or if nothing else would keep its `kill 0` from the caller and no terminal
        // needs it to stay.
        let callers_group = getpgrp();
        let is_scoped = confinement.landlock.scopes & rights::SCOPE_SIGNALS != 0;
        if self.terminal.is_handed_over() || (!is_scoped && !self.terminal.exists()) {
            setpgid(Pid::from_raw(0), Pid::from_raw(0)).context(|| "cannot make a process group")?;
        }
        if self.terminal.is_handed_over() {
            self.terminal.take();
        }
        let command = Command {
            run,
            env: env.as_ref().unwrap_or(&run.env),
            layout: &layout,
            ceilings: &ceilings,
            signals: self.signals,
        };
        let spawn = |listener: Option<&dyn Fn(OwnedFd)>| command.spawn(ruleset, &confinement.seccomp.program, listener);
        let findings = Arc::<Findings>::default();
        let command = match broker.zip(brokers_ruleset) {
            Some(((broker, service), (brokers_ruleset, _))) => {
                let assignment = Assignment {
                    duties: broker.duties,
                    policy: run.plan.policy.clone(),
                    rules: layout.rules.clone(),
                    granted,
                    stdio: brokering::stdio_files(),
                    has_own_network: mode.has_namespaces() && run.linux().namespaces.contains(&Namespace::Network),
                    proxy: proxy.flatten(),
                    published: published.clone(),
                    findings: Arc::clone(&findings),
                };
                service.start(assignment, brokers_ruleset, Box::new(|listener| spawn(Some(listener))))
            }
            None => spawn(None),
        }?;
        Ok(Running {
            command,
            callers_group,
            watch: Watch::new(
                layout,
                mounts,
                broker.filter(|(broker, _)| broker.duties.writes).map(|_| Arc::clone(&findings)),
            ),
            findings,
            ceilings,
            gaps,
            proxy: self.proxy,
            _scratch: scratch,
            settles: Some(Instant::now() + SETTLING),
        })
    }

    fn mount(&self, layout: &Layout<'_>) -> Result<Mounts, Failure> {
        let directory = std::env::current_dir().context(|| "cannot find the current directory")?;
        let mounts = Mounts::build(layout)?;
        // Until it is entered again, the working directory lies beneath the new mounts.
        let entered = match layout.rules.closing(&directory) {
            Some(_) => Err(std::io::Error::other("it is closed")),
            None => std::env::set_current_dir(&directory),
        };
        entered.context(|| format!("cannot start in {}; mount it, or start elsewhere", Printable(&directory)))?;
        Ok(mounts)
    }

    /// Returns the command's environment, and the proxy's address.
    fn meet_proxy(
        &self,
        socket: &UnixStream,
        mut mounts: Option<&mut Mounts>,
        published: &mut Vec<PathBuf>,
    ) -> Result<(Vec<CString>, Option<SocketAddr>), String> {
        if let Some(mounts) = &mut mounts {
            namespaces::add_name_server_range().context(|| "cannot give the resolver its address")?;
            mounts.use_stub_resolver()?;
        }
        let ready = proxy::await_ready(socket, self.socket)?;
        let address = proxy::address(&ready);
        let env = proxy::environment(self.run, ready, |file| match &mounts {
            Some(mounts) => mounts.publish(&file.name, &file.text),
            None => proxy::publish_on_host(file).inspect(|path| published.push(path.clone())),
        });
        Ok((env?, address))
    }

    fn see_out(&self, mut running: Running<'a>) -> Report {
        let (mut report, is_attended) = self.wait(&mut running);
        if self.mode.has_namespaces() {
            processes::end_namespace()
        } else {
            processes::end_children(&[])
        }
        let Running { mut watch, gaps, proxy, findings, .. } = running;
        findings.remove_made();
        if self.proxy.is_some() && proxy.is_none() {
            report.error.get_or_insert(proxy::ENDED_FIRST.into());
        }
        let asks = is_attended && self.terminal.is_handed_over();
        let suspects = watch.finish();
        let kept =
            asks && !suspects.is_empty() && question::user_keeps(&suspects, self.terminal, self.signals, self.socket);
        if !kept {
            watch.held.extend(suspects.iter().filter_map(|path| hold::hold(path, &self.run.plan.policy)));
        }
        self.cgroup.inspect(|cgroup| cgroup.remove());

        proxy.inspect(|socket| proxy::take_last_notes(socket, |note| findings.note(note)));
        findings.take_refusals().put_in(&mut report, self.run.plan.policy.explains);
        (report.gaps, report.held) = (gaps, watch.held);
        summary::print(self.run, &watch.layout, &report);
        // The caller is waiting, and this process is about to end.
        std::mem::forget(watch.layout);
        report
    }

    /// Waits for the command's end, the timeout or the supervisor's death. The flag is true for the first.
    fn wait(&self, running: &mut Running<'_>) -> (Report, bool) {
        let started = Instant::now();
        let timeout = self.run.plan.policy.limits.get(&Limit::Timeout);
        let deadline = timeout.map(|&seconds| started + Duration::from_secs(seconds.into()));

        loop {
            let next = [deadline, running.settles, running.watch.due()].into_iter().flatten().min();
            let pause = next.map(|next| next.saturating_duration_since(Instant::now()));
            let from_proxy = running.proxy.unwrap_or(self.socket);
            let [has_signal, has_message, has_request] =
                processes::ready([self.signals.as_fd(), self.socket.as_fd(), from_proxy.as_fd()], pause);
            if running
                .proxy
                .take_if(|socket| has_request && proxy::serve_one(socket, |note| running.findings.note(note)).is_none())
                .is_some()
            {
                say_while_running(proxy::HAS_ENDED);
            }
            if has_signal && let Some(report) = self.take_signals(running) {
                let is_attended = report.outcome == Outcome::Exited;
                return (report, is_attended);
            }
            match has_message.then(|| channel::receive(self.socket)) {
                Some(Some(forward)) => running.deliver(forward),
                Some(None) => return (Report::signalled(libc::SIGKILL), false),
                None => {}
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return (Report::timed_out(), false);
            }
            if running.settles.is_some_and(|settles| now >= settles) {
                self.settle(running);
            }
            if let Err(error) = running.watch.refresh_if_due(now) {
                let error = format!("the run was ended because it could no longer be kept closed: {error}");
                return (Report { error: Some(error), ..Report::signalled(libc::SIGKILL) }, false);
            }
        }
    }

    fn settle(&self, running: &mut Running<'_>) {
        if running.settles.take().is_some() {
            channel::send(self.socket, &Event::Settled);
            processes::release_stdio();
            running.watch.notice_change();
        }
    }

    fn take_signals(&self, running: &mut Running<'_>) -> Option<Report> {
        while let Some(info) = self.signals.next() {
            match (info.ssi_signo.cast_signed(), info.ssi_code) {
                (libc::SIGIO, _) => running.watch.notice_change(),
                (signal @ (libc::SIGINT | libc::SIGQUIT), libc::SI_KERNEL) => {
                    channel::send(self.socket, &Event::Keyboard(signal))
                }
                (libc::SIGCHLD | libc::SIGPIPE, _) => {}
                // `pkill -f` hits every process of ours, and the supervisor then takes it for a signal to the group.
                (signal, libc::SI_USER) if getpgid(Some(running.command)) != Ok(getpgrp()) => {
                    running.deliver(Forward { signal, to_group: false });
                }
                _ => {}
            }
        }
        while let Ok(Some((pid, status, cpu_seconds))) =
            sys::wait(-1, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)
        {
            let report = match status {
                _ if pid != running.command => continue,
                Status::Exited(code) => Report::new(Outcome::Exited, code),
                Status::Killed(signal) => Report::signalled(signal),
                Status::Stopped(signal) => {
                    // Now, because any later word would wake the supervisor.
                    self.settle(running);
                    channel::send(self.socket, &Event::Stopped(signal));
                    continue;
                }
                Status::Continued => {
                    channel::send(self.socket, &Event::Continued);
                    continue;
                }
            };
            return Some(running.ceilings.blame(report, cpu_seconds));
        }
        None
    }
}

impl Running<'_> {
    fn deliver(&self, Forward { signal, to_group }: Forward) {
        match getpgid(Some(self.command)) {
            _ if !to_group => sys::kill(self.command.as_raw(), signal),
            Ok(group) if group == getpgrp() => sys::kill(0, signal),
            Ok(group) if group != self.callers_group => sys::kill(-group.as_raw(), signal),
            // It is in the group that the signal was sent to.
            _ => {}
        }
    }
}
