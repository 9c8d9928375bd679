//! `porta.exec`: one command, in a sandbox of its own under the server's plan.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;

use porta_exec::Context;
use porta_exec::report::{Outcome, Report};
use porta_plan::Limit;
use porta_plan::wasm::{Capability, Wasm, raises_rights};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::sandbox::Sandbox;
use crate::worker::Answer;

pub const NAME: &str = "porta.exec";
/// Of stdout, and of stderr.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub struct Exec {
    sandbox: Sandbox,
    commands: BTreeSet<String>,
    timeout_flag: &'static str,
}

#[derive(Deserialize)]
struct Request {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    cwd: Option<PathBuf>,
}

impl Exec {
    /// `None` if it is not granted.
    pub fn new(sandbox: &Sandbox, rules: &Wasm, timeout: Option<(u64, &'static str)>) -> Option<Self> {
        let mut sandbox = sandbox.clone();
        let seconds = timeout.map(|(seconds, _)| (Limit::Timeout, seconds.try_into().unwrap_or(u32::MAX)));
        sandbox.plan.policy.limits.extend(seconds);
        let (commands, timeout_flag) = (rules.commands.clone(), timeout.map_or("", |(_, flag)| flag));
        (rules.has(Capability::Exec) && !commands.is_empty()).then_some(Self { sandbox, commands, timeout_flag })
    }

    pub fn tool(&self) -> Value {
        let text = |description: &str| json!({ "type": "string", "description": description });
        let commands = Vec::from_iter(self.commands.iter().map(String::as_str)).join(", ");
        json!({
            "name": NAME,
            "description": "Run a command in a sandbox, with no shell. `denied` says whether the sandbox refused it anything.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "command": text(&format!("One of: {commands}")),
                    "args": { "type": "array", "items": { "type": "string" } },
                    "cwd": text("A directory inside the mounts"),
                },
                "required": ["command"],
                "additionalProperties": false,
            },
        })
    }

    pub async fn call(&self, arguments: &Value) -> Answer {
        let Request { command, args, cwd } = Request::deserialize(arguments).context(|| "bad arguments")?;
        if raises_rights(&command) {
            return Err("porta.exec never starts sudo, doas or pkexec".into());
        }
        if !self.commands.contains(&command) {
            return Err(format!("{command} is not among the commands of --allow-exec"));
        }
        // It has no name, so no command can write a report of its own.
        let report = Unnamed::new().context(|| "cannot make a file for the report")?;
        let mut launch = self.sandbox.launch(&[vec![command], args].concat(), Some(&report.path()))?;
        launch.command.current_dir(self.directory(cwd)?);
        launch.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = report.inherited_by(|| launch.spawn())?;
        let (stdout, stderr) = (start_of(child.stdout.take()), start_of(child.stderr.take()));
        let (stdout, stderr, _) = tokio::join!(stdout, stderr, child.wait());
        let report = report.read().ok_or_else(|| format!("the sandbox ended with no report\n{}", stderr.0))?;
        let result = json!({
            "outcome": report.outcome,
            "exit_code": report.exit_code,
            "limit": report.limit.map(|limit| if limit == Limit::Timeout { self.timeout_flag } else { limit.name() }),
            "stdout": stdout.0,
            "stderr": stderr.0,
            "truncated": stdout.1 || stderr.1,
            "denied": report.denied.unwrap_or_default(),
            "denials": Vec::from_iter(report.denials.iter().map(ToString::to_string)),
        });
        if report.outcome == Outcome::Exited && report.exit_code == 0 {
            Ok(result.to_string())
        } else {
            Err(result.to_string())
        }
    }

    fn directory(&self, asked: Option<PathBuf>) -> Result<PathBuf, String> {
        let inside =
            |path: PathBuf| self.sandbox.mounted(path.canonicalize().ok()?).filter(|mount| mount.path.is_dir());
        let usual = inside(".".into()).or_else(|| self.sandbox.mounts().find(|mount| mount.path.is_dir()));
        let usual = usual.map_or("/".into(), |mount| mount.path);
        let Some(asked) = asked else { return Ok(usual) };
        let refusal = || format!("{} is not a directory inside the mounts", asked.display());
        inside(usual.join(&asked)).map(|mount| mount.path).ok_or_else(refusal)
    }
}

/// And whether there was more. The rest is read too, so that the command does not block.
async fn start_of(pipe: Option<impl AsyncRead + Unpin>) -> (String, bool) {
    let (Some(mut pipe), mut start) = (pipe, Vec::new()) else { return Default::default() };
    let _ = (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut start).await;
    let rest = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    (String::from_utf8_lossy(&start).into(), rest.is_ok_and(|bytes| bytes > 0))
}

struct Unnamed(std::fs::File);

impl Unnamed {
    fn new() -> std::io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    fn path(&self) -> PathBuf {
        format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.0)).into()
    }

    fn inherited_by<T>(&self, spawn: impl FnOnce() -> T) -> T {
        use nix::fcntl::{FcntlArg, FdFlag, fcntl};
        let _ = fcntl(&self.0, FcntlArg::F_SETFD(FdFlag::empty()));
        let spawned = spawn();
        let _ = fcntl(&self.0, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
        spawned
    }

    fn read(mut self) -> Option<Report> {
        std::io::Seek::rewind(&mut self.0).ok()?;
        serde_json::from_reader(std::io::BufReader::new(self.0)).ok()
    }
}
