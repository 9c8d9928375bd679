//! Inside the sandbox: compiling a guest, running it as a command, and running it once for each call.

mod budget;
mod context;
mod http;
mod program;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use porta_exec::{Context, say};
use porta_plan::Printable;
use porta_plan::wasm::{Capability, Restart};
use tokio::runtime::{Builder, Runtime};
use wasmtime::{Config, Engine};
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};

use crate::Outcome;
use crate::job::Job;
use crate::module::Kind;
use crate::sandbox::Variables;
use crate::worker::{self, Answer};
use program::Program;

const MAX_RESULT_BYTES: usize = 16 << 20;
const OVERFLOW_CHECK: Duration = Duration::from_millis(200);
/// How long a call computes before it can be cancelled, or gives way to another.
const TURN: Duration = Duration::from_millis(10);

pub fn engine(job: &Job) -> Result<Engine, String> {
    let mut config = Config::new();
    // A command is ended from outside, so it does not pay for the checks.
    config.consume_fuel(job.fuel.is_some()).epoch_interruption(job.is_served);
    config.wasm_component_model_async(true);
    Engine::new(&config).context(|| "cannot start wasmtime")
}

/// From stdin to stdout.
pub fn compile(job: &Job) -> Outcome {
    let (engine, mut bytes) = (engine(job)?, Vec::new());
    io::stdin().read_to_end(&mut bytes).context(|| "cannot read the module")?;
    let code =
        if job.kind == Kind::Core { engine.precompile_module(&bytes) } else { engine.precompile_component(&bytes) };
    let code = code.map_err(|error| cannot("compile", job, &error))?;
    io::stdout().write_all(&code).and_then(|()| io::stdout().flush()).map(|()| 0).context(|| "cannot pass the code on")
}

fn cannot(verb: &str, job: &Job, error: &wasmtime::Error) -> String {
    format!("cannot {verb} {}: {}", Printable(&job.name), Printable(format!("{error:#}")))
}

/// A sealed guest has no sockets to wait for, nor the calls to do it with.
fn runtime(mut builder: Builder, job: &Job) -> Result<Runtime, String> {
    if job.seal.is_none() {
        builder.enable_io();
    }
    builder.enable_time().build().context(|| "cannot start threads")
}

pub fn run(job: Job, arguments: &[OsString], variables: Variables) -> Outcome {
    if job.has(Capability::Net) {
        // A peer that hangs up must not end the guest.
        porta_exec::set_ignored(libc::SIGPIPE, true);
    }
    let program = Program::load(job, arguments, variables)?;
    let runtime = runtime(Builder::new_current_thread(), &program.job)?;
    let mut restarts = 0;
    loop {
        let mut wasi = program.wasi()?;
        wasi.inherit_stdio().allow_blocking_current_thread(true);
        let code = runtime.block_on(program.start(wasi)).unwrap_or_else(|failure| {
            say(failure.message);
            failure.exit_code
        });
        let restart = program.job.restart;
        if restarts == Restart::MAX_TIMES || restart == Restart::No || (restart == Restart::OnFailure && code == 0) {
            let _ = io::stdout().flush();
            runtime.shutdown_background();
            std::mem::forget(program);
            return Ok(code);
        }
        restarts += 1;
        say(format_args!("the guest ended with {code}; restart {restarts} of {}", Restart::MAX_TIMES));
    }
}

pub fn answer(job: Job, arguments: &[OsString], variables: Variables) -> Outcome {
    let program = Arc::new(Program::load(job, arguments, variables)?);
    let shared = Arc::clone(&program);
    let clock = thread::spawn(move || {
        loop {
            // Each call holds one more.
            if Arc::strong_count(&shared) == 2 {
                thread::park();
            }
            thread::sleep(TURN);
            shared.engine.increment_epoch();
        }
    });
    worker::answer(runtime(Builder::new_multi_thread(), &program.job)?, |input| {
        let answer = call(Arc::clone(&program), input);
        clock.thread().unpark();
        answer
    })
}

/// An empty input only asks whether the guest is loaded.
async fn call(program: Arc<Program>, input: String) -> Answer {
    if input.is_empty() {
        return Ok(input);
    }
    let stdin = [&(input.len() as u32).to_le_bytes(), input.as_bytes()].concat();
    // One byte more shows that there was too much.
    let (mut wasi, stdout) = (program.wasi()?, MemoryOutputPipe::new(MAX_RESULT_BYTES + 1));
    wasi.stdin(MemoryInputPipe::new(stdin)).stdout(stdout.clone()).inherit_stderr();
    let is_too_long = || stdout.contents().len() > MAX_RESULT_BYTES;
    let too_long = || Err(format!("the result is over {} MiB", MAX_RESULT_BYTES >> 20));
    // A guest may ignore that its writes fail.
    let overflow = async {
        while !is_too_long() {
            tokio::time::sleep(OVERFLOW_CHECK).await;
        }
    };
    let ending = tokio::select! {
        biased;
        ending = program.start(wasi) => ending,
        () = overflow => return too_long(),
    };
    let output = stdout.contents();
    let text = String::from_utf8_lossy(&output);
    match ending {
        _ if output.len() > MAX_RESULT_BYTES => too_long(),
        Ok(0) => Ok(text.into()),
        Ok(code) => Err(format!("the guest exited with {code}\n{text}").trim_end().into()),
        Err(failure) => Err(failure.message),
    }
}
