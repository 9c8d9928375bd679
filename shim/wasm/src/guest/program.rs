//! A guest that is linked, and can be started any number of times. Each start is a new instance.

use std::ffi::OsString;
use std::path::Path;

use porta_plan::Printable;
use porta_plan::wasm::Capability;
use wasmtime::component::{self, Component};
use wasmtime::error::Context;
use wasmtime::{Engine, InstancePre, Linker, Module, Store, Trap, WasmBacktrace, bail};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder, p1, p2, p3};

use super::budget::OverBudget;
use super::context::{self, State};
use crate::capabilities::PREVIEW_1;
use crate::job::Job;
use crate::module::{self, Kind, START};
use crate::sandbox::Variables;

/// As if by SIGABRT, and as the native ceilings on memory and CPU time end a command.
const TRAPPED: u8 = 134;
const OUT_OF_MEMORY: u8 = 137;
const OUT_OF_FUEL: u8 = 152;

pub struct Program {
    pub job: Job,
    pub engine: Engine,
    linked: Linked,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
}

enum Linked {
    Core(InstancePre<State>),
    Component(p2::bindings::CommandPre<State>),
    AsyncComponent(p3::bindings::CommandPre<State>),
}

pub struct Failure {
    pub exit_code: u8,
    pub message: String,
}

enum Code<'a> {
    Cached(&'a Path),
    Source(Vec<u8>),
}

impl Program {
    pub fn load(job: Job, arguments: &[OsString], variables: Variables) -> Result<Self, String> {
        let text =
            |word: OsString| word.into_string().map_err(|_| "WASI takes only UTF-8 arguments and variables".to_owned());
        let arguments = arguments.iter().cloned().map(text).collect::<Result<_, _>>()?;
        let variables = variables.into_iter().filter(|_| job.has(Capability::Env));
        let variables =
            variables.map(|(name, value)| Ok((text(name)?, text(value)?))).collect::<Result<_, String>>()?;
        let code = match &job.compiled {
            Some(path) => Code::Cached(path),
            None => {
                // It may have changed since it was checked.
                let module = module::Module::read(&job.module)?;
                module.check_imports(&job.capabilities)?;
                Code::Source(module.bytes)
            }
        };
        let engine = super::engine(&job)?;
        let linked =
            if job.kind == Kind::Core { link_module(&engine, code, &job) } else { link_component(&engine, code, &job) };
        let linked = linked.map_err(|error| super::cannot("load", &job, &error))?;
        job.seal.as_deref().map(porta_exec::seal::before_running).transpose()?;
        Ok(Self { linked, job, engine, arguments, variables })
    }

    pub fn wasi(&self) -> Result<WasiCtxBuilder, String> {
        context::wasi(&self.job, &self.arguments, &self.variables)
    }

    /// The guest's exit code.
    pub async fn start(&self, wasi: WasiCtxBuilder) -> Result<u8, Failure> {
        let mut store = Store::new(&self.engine, State::new(wasi, &self.job));
        store.limiter(|state| &mut state.memory);
        if self.job.is_served {
            store.set_epoch_deadline(1);
            store.epoch_deadline_async_yield_and_update(1);
        }
        match self.enter(&mut store).await {
            Ok(succeeded) => Ok((!succeeded).into()),
            Err(error) => {
                error.downcast_ref().map(|&I32Exit(code)| exit_code(code)).ok_or_else(|| self.failure(&error))
            }
        }
    }

    async fn enter(&self, store: &mut Store<State>) -> wasmtime::Result<bool> {
        self.job.fuel.map(|fuel| store.set_fuel(fuel)).transpose()?;
        match &self.linked {
            Linked::Core(module) => {
                let instance = module.instantiate_async(&mut *store).await?;
                let entry = self.job.entry.as_deref().unwrap_or(START);
                // A module that is no command sets itself up there.
                let setup = Some("_initialize").filter(|&setup| entry != START && entry != setup);
                for name in setup.into_iter().chain([entry]) {
                    let Some(function) = instance.get_func(&mut *store, name) else { continue };
                    let mut results = vec![wasmtime::Val::I32(0); function.ty(&*store).results().len()];
                    function.call_async(&mut *store, &[], &mut results).await?;
                }
                Ok(true)
            }
            Linked::Component(command) => {
                Ok(command.instantiate_async(&mut *store).await?.wasi_cli_run().call_run(store).await?.is_ok())
            }
            Linked::AsyncComponent(command) => {
                let command = command.instantiate_async(&mut *store).await?;
                Ok(store.run_concurrent(async |store| command.wasi_cli_run().call_run(store).await).await??.is_ok())
            }
        }
    }

    fn failure(&self, error: &wasmtime::Error) -> Failure {
        if let Some(over) = error.downcast_ref::<OverBudget>() {
            return Failure { exit_code: OUT_OF_MEMORY, message: over.to_string() };
        }
        if let Some(fuel) = self.job.fuel.filter(|_| error.downcast_ref() == Some(&Trap::OutOfFuel)) {
            return Failure {
                exit_code: OUT_OF_FUEL,
                message: format!("the guest took more than {fuel} steps (--step-limit)"),
            };
        }
        // The guest chose its functions' names.
        let frames = error.downcast_ref::<WasmBacktrace>().map(WasmBacktrace::frames).unwrap_or_default();
        let names =
            frames.iter().filter_map(|frame| frame.func_name()).map(|name| format!("\n  in {}", Printable(name)));
        let cause = error.root_cause().to_string();
        let message = format!("the guest trapped: {}", Printable(cause.trim_start_matches("wasm trap: ")));
        Failure { exit_code: TRAPPED, message: message + &names.collect::<String>() }
    }
}

fn damaged(code: &Path) -> String {
    format!("remove {}, which does not load", code.display())
}

/// As the kernel cuts it, but a failure never becomes a success.
fn exit_code(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

#[allow(unsafe_code)]
fn link_module(engine: &Engine, code: Code<'_>, job: &Job) -> wasmtime::Result<Linked> {
    let module = match code {
        // SAFETY: the cache holds only what this engine compiled, and no sandboxed run can write it.
        Code::Cached(path) => unsafe { Module::deserialize_file(engine, path) }.with_context(|| damaged(path))?,
        Code::Source(bytes) => Module::from_binary(engine, &bytes)?,
    };
    let entry = job.entry.as_deref().unwrap_or(START);
    if module.get_export(entry).and_then(|export| Some(export.func()?.params().len())) != Some(0) {
        bail!("{entry} is not a function with no parameters");
    }
    let mut linker = Linker::new(engine);
    p1::add_to_linker_async(&mut linker, |state: &mut State| &mut state.wasi)?;
    // wasmtime's own traps on a code above 125.
    let exit = |code: i32| Err::<(), _>(wasmtime::Error::from(I32Exit(code)));
    linker.allow_shadowing(true).func_wrap(PREVIEW_1, "proc_exit", exit)?;
    Ok(Linked::Core(linker.instantiate_pre(&module)?))
}

#[allow(unsafe_code)]
fn link_component(engine: &Engine, code: Code<'_>, job: &Job) -> wasmtime::Result<Linked> {
    let component = match code {
        // SAFETY: as for a module.
        Code::Cached(path) => unsafe { Component::deserialize_file(engine, path) }.with_context(|| damaged(path))?,
        Code::Source(bytes) => Component::from_binary(engine, &bytes)?,
    };
    let mut linker = component::Linker::new(engine);
    p2::add_to_linker_with_options_async(&mut linker, &p2::bindings::LinkOptions::default())?;
    if job.has(Capability::Net) {
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    }
    if component.component_type().imports(engine).any(|(name, _)| name.contains("@0.3.")) {
        p3::add_to_linker(&mut linker)?;
        job.has(Capability::Net).then(|| wasmtime_wasi_http::p3::add_to_linker(&mut linker)).transpose()?;
    }
    let instance = linker.instantiate_pre(&component)?;
    Ok(match job.kind {
        Kind::AsyncComponent => Linked::AsyncComponent(p3::bindings::CommandPre::new(instance)?),
        _ => Linked::Component(p2::bindings::CommandPre::new(instance)?),
    })
}
