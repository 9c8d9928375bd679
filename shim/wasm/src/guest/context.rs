//! What a guest's imports act on. The capabilities count here too, so an import that was let through gains nothing.

use porta_exec::Context;
use porta_plan::Printable;
use porta_plan::wasm::Capability;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::budget::Memory;
use super::http::ThroughProxy;
use crate::job::Job;
use crate::module::Kind;
use crate::sandbox::Mount;

pub struct State {
    pub wasi: WasiP1Ctx,
    pub memory: Memory,
    http: WasiHttpCtx,
    sender: ThroughProxy,
}

impl State {
    pub fn new(mut wasi: WasiCtxBuilder, job: &Job) -> Self {
        Self { wasi: wasi.build_p1(), memory: Memory::new(job.pages), http: WasiHttpCtx::new(), sender: ThroughProxy }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.sender, table: self.wasi.ctx().table, ctx: &mut self.http }
    }
}

/// All but stdio.
pub fn wasi(job: &Job, arguments: &[String], variables: &[(String, String)]) -> Result<WasiCtxBuilder, String> {
    let mut wasi = WasiCtxBuilder::new();
    wasi.arg(&job.name).args(arguments).envs(variables);
    if job.has(Capability::Net) {
        // The sandbox around this process holds it to the plan's rules.
        wasi.inherit_network().allow_ip_name_lookup(true).allow_tcp(true).allow_udp(true);
    }
    if let Some(directory) = &job.directory {
        // Before 0.3, guests take relative paths from `/`.
        if job.kind == Kind::AsyncComponent {
            wasi.initial_cwd(directory.path.to_string_lossy());
        } else if job.mounts.iter().all(|mount| mount.path.parent().is_some()) {
            preopen(&mut wasi, directory, "/")?;
        }
    }
    job.mounts.iter().try_for_each(|mount| preopen(&mut wasi, mount, &mount.path.to_string_lossy()))?;
    Ok(wasi)
}

fn preopen(wasi: &mut WasiCtxBuilder, mount: &Mount, name: &str) -> Result<(), String> {
    let permissions = if mount.is_writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
    wasi.preopened_dir(&mount.path, name, permissions)
        .map(drop)
        .context(|| format!("cannot open {}", Printable(&mount.path)))
}
