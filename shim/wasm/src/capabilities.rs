//! Which capabilities each import needs.

use porta_plan::wasm::Capability::{self, Clock, Env, Fs, FsWrite, Io, Net, Process, Random};

pub const PREVIEW_1: &str = "wasi_snapshot_preview1";

/// `path_open` can ask to write too. Without `fs.write`, every directory that it starts from refuses that.
const FUNCTIONS: [(&[Capability], &str); 8] = [
    (
        &[Io],
        "fd_close fd_fdstat_get fd_fdstat_set_flags fd_fdstat_set_rights fd_read fd_renumber fd_seek fd_tell fd_write",
    ),
    (&[Process], "args_get args_sizes_get proc_exit proc_raise sched_yield"),
    (&[Env], "environ_get environ_sizes_get"),
    (&[Clock], "clock_res_get clock_time_get poll_oneoff"),
    (&[Random], "random_get"),
    (
        &[Fs],
        "fd_advise fd_filestat_get fd_pread fd_prestat_dir_name fd_prestat_get fd_readdir path_filestat_get path_open \
         path_readlink",
    ),
    (
        &[FsWrite],
        "fd_allocate fd_datasync fd_filestat_set_size fd_filestat_set_times fd_pwrite fd_sync path_create_directory \
         path_filestat_set_times path_link path_remove_directory path_rename path_symlink path_unlink_file",
    ),
    (&[Net], "sock_accept sock_recv sock_send sock_shutdown"),
];

/// `None` for what no capability gives.
pub fn of_function(module: &str, name: &str) -> Option<&'static [Capability]> {
    let found = FUNCTIONS.iter().find(|(_, names)| module == PREVIEW_1 && names.split(' ').any(|one| one == name));
    found.map(|(needs, _)| *needs)
}

/// For a name such as `wasi:cli/stdout@0.2.0`.
pub fn of_interface(name: &str) -> Option<&'static [Capability]> {
    let (name, version) = name.strip_prefix("wasi:")?.split_once('@')?;
    if !version.starts_with("0.2.") && !version.starts_with("0.3.") {
        return None;
    }
    Some(match name.split_once('/')? {
        ("io", "error" | "poll" | "streams") | ("cli", "stdin" | "stdout" | "stderr" | "types") => &[Io],
        ("cli", "terminal-input" | "terminal-output" | "terminal-stdin" | "terminal-stdout" | "terminal-stderr") => {
            &[Io]
        }
        ("cli", "exit") => &[Process],
        ("cli", "environment") => &[Process, Env],
        ("clocks", "monotonic-clock" | "system-clock" | "types" | "wall-clock") => &[Clock],
        ("random", "insecure" | "insecure-seed" | "random") => &[Random],
        ("filesystem", "preopens" | "types") => &[Fs, FsWrite],
        ("sockets", "instance-network" | "ip-name-lookup" | "network" | "types") => &[Net],
        ("sockets", "tcp" | "tcp-create-socket" | "udp" | "udp-create-socket") => &[Net],
        ("http", "client" | "outgoing-handler" | "types") => &[Net],
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_function_that_wasmtime_links_is_classified_once() {
        let engine = wasmtime::Engine::default();
        let mut linker = wasmtime::Linker::new(&engine);
        wasmtime_wasi::p1::add_to_linker_sync(&mut linker, |wasi| wasi).unwrap();
        let mut store = wasmtime::Store::new(&engine, wasmtime_wasi::WasiCtx::builder().build_p1());
        let linked: BTreeSet<_> = linker.iter(&mut store).map(|(_, name, _)| name.to_owned()).collect();
        let mut classified: Vec<_> = FUNCTIONS.iter().flat_map(|(_, names)| names.split(' ')).collect();
        classified.sort_unstable();
        assert_eq!(classified.len(), 46);
        assert_eq!(classified, Vec::from_iter(&linked));
    }
}
