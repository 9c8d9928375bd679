//! A throwaway home and project, used by an unprivileged user.

pub mod host;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use host::HOST;

const NOBODY: u32 = 65534;

/// Skips the test, or fails it under CI, unless the host has something.
macro_rules! need {
    ($has:expr, $what:expr) => {
        if !($has || $crate::support::host::lacks($what)) {
            return;
        }
    };
}

/// For a rule that only a namespace can enforce. On a host without them, checks that the run is refused instead.
macro_rules! enforced_or_refused {
    ($world:expr, $flags:expr, $gap:expr) => {
        if !$crate::support::HOST.namespaces {
            $world.sh(&format!("porta run {} -- true", $flags)).refused($gap);
            return;
        }
    };
}

/// For what only the default mode does. With the broker, `broker.rs` shows such names being refused instead.
macro_rules! where_names_are_held {
    () => {
        if $crate::support::HOST.brokered {
            return;
        }
    };
}

macro_rules! in_own_network {
    () => {
        if !$crate::support::host::enter_own_network() {
            return;
        }
    };
}

pub struct World {
    directory: tempfile::TempDir,
    /// `None` is whoever runs the tests.
    pub uid: Option<u32>,
    pub root: PathBuf,
    pub project: PathBuf,
}

impl World {
    pub fn new() -> Self {
        Self::of(HOST.is_root.then_some(NOBODY))
    }

    /// Not under /tmp, which every run may write.
    pub fn of(uid: Option<u32>) -> Self {
        let directory = tempfile::Builder::new().prefix("porta-test-").tempdir_in("/var/tmp").unwrap();
        let root = directory.path().canonicalize().unwrap();
        let built = Path::new(env!("CARGO_BIN_EXE_porta")).parent().unwrap().to_owned();
        let script = r#"mkdir bin home project outside && { [ -z "$1" ] || chown "$1:$1" . bin home project outside; } &&
            for name in porta porta-exec porta-broker porta-proxy porta-wasm; do ln "$0/$name" bin 2>/dev/null || cp "$0/$name" bin; done"#;
        let mut setup = Command::new("sh");
        setup.args(["-c", script]).arg(env::var_os("PORTA_TEST_BIN").map_or(built, PathBuf::from));
        assert!(
            setup
                .arg(uid.map(|uid| uid.to_string()).unwrap_or_default())
                .current_dir(&root)
                .status()
                .unwrap()
                .success()
        );
        let world = Self { directory, uid, project: root.join("project"), root };
        let identity = "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n";
        fs::write(world.root.join("home/.gitconfig"), identity).unwrap();
        world
    }

    pub fn with(self, setup: &str) -> Self {
        self.sh(&format!("set -e\n{setup}")).ok();
        self
    }

    /// A shell outside the sandbox. `$MODE` holds the flags that every run of this suite takes.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(&self.project).env_clear().stdin(Stdio::null()).process_group(0);
        command.env("HOME", self.root.join("home")).env("ROOT", &self.root).env("LANG", "C.UTF-8");
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.root.display()));
        if HOST.brokered && HOST.namespaces {
            command.env("MODE", "--protect-mode broker");
        }
        if HOST.pretends {
            host::refuse_namespaces(&mut command);
        }
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(script))
    }

    fn sandboxed(&self, flags: &str, interpreter: &str, script: &str) -> Command {
        let mut command = self.shell(&format!(r#"exec porta run $MODE {flags} -- {interpreter} -c "$0""#));
        command.arg(script);
        command
    }

    /// A shell script inside the sandbox.
    pub fn run(&self, flags: &str, script: &str) -> Ran {
        Ran::of(&mut self.sandboxed(flags, "sh", script))
    }

    pub fn python(&self, flags: &str, code: &str) -> Ran {
        Ran::of(&mut self.sandboxed(flags, "python3", code))
    }

    pub fn bare_python(&self, code: &str) -> Ran {
        Ran::of(self.shell(r#"exec python3 -c "$0""#).arg(code))
    }

    /// Starts a script inside the sandbox, and waits for its first line.
    pub fn start(&self, flags: &str, script: &str) -> Started {
        Started::of(&mut self.sandboxed(flags, "sh", script))
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    pub fn json(&self, path: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    /// The live processes that were started in this world.
    pub fn processes(&self) -> Vec<String> {
        let ours = |process: &PathBuf| {
            let runs_ours = fs::read_link(process.join("exe")).is_ok_and(|exe| exe.starts_with(&self.root));
            runs_ours || fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&self.root))
        };
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(ours);
        processes.filter_map(|process| fs::read_to_string(process.join("cmdline")).ok()).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.directory.path()).output();
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// As a shell shows it.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.status.code().or(self.status.signal().map(|signal| 128 + signal)), Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn prints(&self, stdout: &str) -> &Self {
        assert_eq!(self.stdout.trim_end(), stdout, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} in {self:#?}");
        self
    }

    /// The command started, and the kernel refused it something.
    #[track_caller]
    pub fn denied(&self) -> &Self {
        let errors =
            ["ermission denied", "ead-only file system", "not permitted", "resource busy", "cross-device link"];
        let failed = matches!(self.status.code(), Some(1..124 | 128 | 255));
        assert!(failed && errors.iter().any(|error| self.stderr.contains(error)), "{self:#?}");
        self
    }

    /// The command never started.
    #[track_caller]
    pub fn refused(&self, reason: &str) -> &Self {
        self.exits(125).says(reason).prints("")
    }
}

pub struct Started {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Started {
    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut started = Self { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        if started.line().is_empty() {
            panic!("it did not start: {:#?}", started.finish());
        }
        started
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    /// Sends a line, and reads one.
    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.line()
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal, whole_group: bool) {
        let pid = self.child.id().cast_signed();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(if whole_group { -pid } else { pid }), signal).unwrap();
    }

    /// Closes its stdin, and waits.
    pub fn finish(&mut self) -> Ran {
        self.child.stdin.take();
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Ran { status: self.child.wait().unwrap(), stdout, stderr }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// A script for [`World::start`] that runs each line it is sent, and answers "yes" or "no".
pub const OBEY: &str =
    r#"echo ready; while read -r line; do (eval "$line") >/dev/null 2>&1 && echo yes || echo no; done"#;

/// Waits for something that must come about. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "never came about: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
