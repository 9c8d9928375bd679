//! A guest with no directory and no network, and what is left to code that has broken out of it.

use std::fs;

use crate::support::{HOST, Started, World, eventually};

#[test]
fn a_guest_that_runs_in_place_holds_nothing_of_the_callers() {
    let world = World::with_guests().with("porta compile cat.wasm -o cat.bin; mkfifo pipe");
    for start in ["porta run cat.wasm", "porta-exec cat.bin"] {
        // The loader shows whether the first porta-wasm was given this variable.
        world.sh(&format!("LD_SHOW_AUXV=1 {start}")).ok().prints("");
        let mut cat = Started::of(&mut world.shell(&format!("echo started; exec {start} 7<> pipe")));
        assert_eq!(cat.ask("running"), "running");
        let id = cat.child.id();
        assert_eq!(fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap(), "");
        assert!(!has_reader(&world));
    }
    assert!(world.sh("LD_SHOW_AUXV=1 porta run cat.wasm --timeout 60").ok().stdout.contains("AT_PAGESZ"));
    let _reader = Started::of(&mut world.shell("exec 7<> pipe; echo started; exec cat"));
    assert!(has_reader(&world));
}

fn has_reader(world: &World) -> bool {
    world.sh("dd of=pipe oflag=nonblock").status.success()
}

#[test]
fn it_is_confined_before_it_reads_the_compiled_code() {
    // As a pipe, the code never arrives.
    let world = World::with_guests().with("porta run cat.wasm; set ~/.local/state/porta/code/*; rm $1; mkfifo $1");
    let mut shell = Started::of(&mut world.shell("echo started; read line; echo; exec porta run cat.wasm"));
    let status = format!("/proc/{}/status", shell.child.id());
    let filters = || {
        fs::read_to_string(&status).unwrap().lines().find(|line| line.starts_with("Seccomp_filters")).map(str::to_owned)
    };
    let before = filters().unwrap();
    shell.ask("");
    eventually("it has one more filter", || filters().unwrap() != before);
}

#[test]
fn as_a_containers_first_process_it_still_ends_by_a_signal() {
    if !HOST.namespaces {
        return;
    }
    let world = World::with_guests();
    let mut cat = Started::of(&mut world.shell("echo started; exec unshare -Urpf --mount-proc porta run cat.wasm"));
    assert_eq!(cat.ask("running"), "running");
    world.sh(&format!("kill $(cat /proc/{0}/task/{0}/children)", cat.child.id())).ok();
    eventually("the guest ends", || cat.child.try_wait().unwrap().is_some());
    cat.finish().exits(143);
}

#[test]
fn a_run_goes_the_same_way_whether_or_not_its_code_is_cached() {
    let world = World::with_guests()
        .with("mkdir data; porta compile cat.wasm -v data -o cat.bin; porta-exec cat.bin; rmdir data");
    for first in ["rm -r ~/.local/state/porta/code", "true"] {
        world.sh(&format!("{first}; porta-exec cat.bin")).refused("is granted, but does not exist");
        world.sh("porta run cat.wasm --deny-read . --state CACHE=cache").ok();
    }
}

/// A fault in wasmtime is stood in for by writing machine code into the cache, from outside.
#[cfg(target_arch = "x86_64")]
mod broken_out {
    use serde_json::json;

    use super::*;

    const MARK: u64 = 0x1122_3344_5566_7788;
    const NOTES: &str = "the-users-notes";
    /// Arguments that stand for addresses.
    const PATH: i64 = i64::MAX;
    const BUFFER: i64 = i64::MIN;
    const HERE: i64 = libc::AT_FDCWD as i64;

    /// Makes the call, writes the path to stderr if that worked, and exits.
    fn machine_code(call: i64, [first, second, third]: [i64; 3]) -> Vec<u8> {
        let (rax, rdx, rsi, rdi, syscall) = (0, 2, 6, 7, vec![0x0f, 0x05]);
        // rbx holds the path.
        let set = |register: u8, value| match value {
            PATH => vec![0x48, 0x89, 0xd8 | register],
            BUFFER => vec![0x48, 0x8d, 0x84 | register << 3, 0x24, 0x00, 0xfe, 0xff, 0xff],
            number => [&[0x48, 0xb8 | register], &number.to_le_bytes()[..]].concat(),
        };
        let text = [NOTES.as_bytes(), &[0]].concat();
        let (call_over_text, pop_rbx, clear_r10) =
            (vec![0xe8, text.len() as u8, 0, 0, 0], vec![0x5b], vec![0x4d, 0x31, 0xd2]);
        let arguments = [set(rax, call), set(rdi, first), set(rsi, second), set(rdx, third), clear_r10].concat();
        let write =
            [set(rax, libc::SYS_write), set(rdi, 2), set(rsi, PATH), set(rdx, NOTES.len() as i64), syscall.clone()]
                .concat();
        let skip_if_failed = vec![0x48, 0x85, 0xc0, 0x78, write.len() as u8];
        let exit = [set(rax, libc::SYS_exit_group), set(rdi, 0), syscall.clone()].concat();
        [call_over_text, text, pop_rbx, arguments, syscall, skip_if_failed, write, exit].concat()
    }

    #[test]
    fn it_reaches_no_file_socket_or_process() {
        let world = World::with_guests().with(&format!("touch {NOTES}"));
        let stores: String =
            (0..40).map(|n| format!("(i64.store (i32.const {}) (i64.const {}))", 8 * n, MARK + n)).collect();
        world.add_guest("tools", &format!(r#"(module (memory 1) (func (export "_start") {stores}))"#));
        world.sh("porta run tools.wasm && porta serve tools.wasm").ok();
        let cache = fs::read_dir(world.root.join("home/.local/state/porta/code")).unwrap();
        let compiled = Vec::from_iter(cache.flatten().map(|file| (file.path(), fs::read(file.path()).unwrap())));

        let gets_through = |call, arguments, flags: &str| {
            let code = machine_code(call, arguments);
            for (path, mut bytes) in compiled.clone() {
                // The first constant is loaded by an instruction of two more bytes.
                let start = bytes.windows(8).position(|word| word == MARK.to_le_bytes()).unwrap() - 2;
                bytes[start..][..code.len()].copy_from_slice(&code);
                fs::write(path, bytes).unwrap();
            }
            let run =
                |more| world.sh(&format!("porta run $MODE tools.wasm {flags} {more}")).ok().stderr.contains(NOTES);
            let mut client = world.serve(&format!("tools.wasm {flags}"));
            client.fails("count", json!({}), "ended before it answered");
            [run(""), run("--timeout 60"), client.server.finish().stderr.contains(NOTES)]
        };
        assert_eq!(gets_through(libc::SYS_gettid, [0; 3], ""), [true; 3]);
        for (call, arguments) in [
            (libc::SYS_openat, [HERE, PATH, 0]),
            (libc::SYS_newfstatat, [HERE, PATH, BUFFER]),
            (libc::SYS_socket, [libc::AF_UNIX.into(), libc::SOCK_STREAM.into(), 0]),
            (libc::SYS_clone, [libc::SIGCHLD.into(), 0, 0]),
            (libc::SYS_kill, [0; 3]),
            // The processor time of a process by its number, where 0 is its own.
            (libc::SYS_clock_gettime, [-6, BUFFER, 0]),
        ] {
            assert_eq!(gets_through(call, arguments, "--capability fs -v ."), [true; 3], "{call}");
            assert_eq!(gets_through(call, arguments, "--capability fs"), [false; 3], "{call}");
        }
    }
}
