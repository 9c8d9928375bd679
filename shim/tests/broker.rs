//! With the broker: asked for by `--protect-mode broker`, or standing in where there are no namespaces.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{OBEY, Ran, Started, World, eventually, host};

/// Runs `check` on a way to start scripts in each of the two.
fn in_both_modes(world: &World, check: impl Fn(&dyn Fn(&str, &str) -> std::process::Command)) {
    for refuses in [false, true] {
        check(&|flags, script| {
            let mut command = world.shell(&format!(r#"exec porta run --protect-mode broker {flags} -- sh -c "$0""#));
            if refuses {
                host::refuse_namespaces(&mut command);
            }
            command.arg(script);
            command
        });
    }
}

#[test]
fn an_absent_protected_name_cannot_be_created_by_any_route() {
    let world = World::new().with("git init -q; echo x > a; mkdir d; echo x > d/settings.json; mkdir -p deep/er");
    in_both_modes(&world, |run| {
        for attempt in [
            "echo x > .envrc",
            "echo x > .ENVRC",
            "mv a .mcp.json",
            "ln a .bashrc",
            "ln -s a .zshrc",
            "mkfifo .profile",
            "mkdir .vscode",
            "mv d .claude",
            "ln -s d .claude",
            "echo x > .git/commondir",
            "ln -sf .envrc link; echo x > link",
            "cd deep/er; echo x > ../../.envrc",
            "exec 3< .; echo x > /proc/self/fd/3/.envrc",
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\".envrc\")'",
        ] {
            Ran::of(&mut run("-v .", attempt)).denied();
        }
        Ran::of(&mut run(
            "-v .",
            "mkdir .claude && echo x > .claude/notes && mv .claude/notes deep/.envrc && rmdir .claude",
        ))
        .ok();
        world.sh("ls -A").prints(".git\na\nd\ndeep\nlink");
    });
}

#[test]
fn what_the_host_creates_or_replaces_is_protected_at_once_and_left_alone() {
    let world = World::new().with("git init -q");
    in_both_modes(&world, |run| {
        let mut run = Started::of(&mut run("-v .", OBEY));
        for (change, path) in [("git config a.b c", ".git/config"), ("echo mine > .envrc", ".envrc")] {
            world.sh(change).ok();
            assert_eq!([run.ask(&format!("echo >> {path}")), run.ask("echo >> other")], ["no", "yes"]);
        }
        assert!(!run.finish().ok().stderr.contains("held"));
        world.sh("cat .envrc; rm .envrc").prints("mine");
    });
}

#[test]
fn brokered_calls_behave_as_the_kernels_own() {
    let code = r#"
import errno, os, stat, tempfile, threading
def attempt(call, *arguments, **options):
    try: call(*arguments, **options); print('ok')
    except OSError as error: print(errno.errorcode[error.errno])
os.chdir(tempfile.mkdtemp(dir='.')); os.umask(0o027)
os.mkdir('d', 0o777); fd = os.open('d/f', os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o666); os.write(fd, b'abc')
print(oct(os.stat('d').st_mode), oct(os.fstat(fd).st_mode), os.get_inheritable(fd), os.get_blocking(fd))
os.symlink('d/f', 'l'); os.symlink('absent', 'dangling'); os.symlink('loop', 'loop'); os.symlink('d', 'dl')
for name in 'd', 'd/', 'd/.', 'd/f', 'd/f/', 'l', 'dangling', 'loop', 'dl/new', 'dl/../x', 'no/x', '':
    attempt(os.open, name, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
    attempt(os.open, name, os.O_WRONLY | os.O_NOFOLLOW)
    attempt(os.mkdir, name); attempt(os.chmod, name, 0o750); attempt(os.utime, name, (1, 2), follow_symlinks=False)
open('dangling', 'w').close(); os.truncate('l', 1); os.fchmod(fd, 0o600); os.utime(fd, ns=(3, 4)); os.fchown(fd, -1, -1)
print(os.path.exists('absent'), os.stat('l').st_size, os.stat('l').st_mtime_ns, os.lstat('l').st_mtime)
attempt(os.setxattr, 'l', 'user.a', b'1'); attempt(os.removexattr, fd, 'user.a'); attempt(os.removexattr, fd, 'user.a')
directory = os.open('d', os.O_RDONLY); unnamed = os.open('d', os.O_TMPFILE | os.O_WRONLY, 0o600)
os.link(f'/proc/self/fd/{unnamed}', 'named', dst_dir_fd=directory, follow_symlinks=True); os.rename('named', 'moved', src_dir_fd=directory)
for call, name in (os.rmdir, 'd'), (os.unlink, 'd'), (os.rmdir, 'dl/'), (os.unlink, 'dl'), (os.unlink, 'dl'): attempt(call, name)
for name in 'd/.', 'd/..': attempt(os.unlink, name); attempt(os.rmdir, name); attempt(os.rename, name, 'y'); attempt(os.rename, 'l', name)
os.mkfifo('p'); reader = threading.Thread(target=lambda: print(open('p').read())); reader.start()
with open('p', 'w') as pipe: pipe.write('through')
reader.join(); print(sorted(os.listdir()), 'Name:\tpython3' in open('/proc/self/status').read())"#;
    let world = World::new();
    std::fs::write(world.root.join("calls.py"), code).unwrap();
    let bare = world.sh("python3 ../calls.py");
    in_both_modes(&world, |run| {
        _ = Ran::of(&mut run("-v .", "python3 ../calls.py")).ok().prints(bare.ok().stdout.trim_end())
    });
}

#[test]
fn the_hosts_sockets_are_closed_on_any_kernel_and_the_runs_own_work() {
    in_own_network!();
    let world = World::new();
    let connect =
        |name: &str| format!(r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("{name}")'"#);
    let serve = "python3 -c 'import socket, sys
servers = [socket.socket(socket.AF_UNIX) for _ in sys.argv[1:]]
for server, name in zip(servers, sys.argv[1:]): server.bind(name.replace(\"@\", \"\\0\")); server.listen()
print(\"ready\", flush=True); sys.stdin.read()'";
    in_both_modes(&world, |run| {
        let mut run = Started::of(&mut run(
            "-v . --landlock-abi 2",
            &format!("rm -f host own; sleep 600 | {serve} own @own & {}", OBEY.replace("echo ready; ", "")),
        ));
        let _host = Started::of(&mut world.shell(&format!("exec {serve} host @host")));
        for (name, answer) in [("own", "yes"), ("\\0own", "yes"), ("host", "no"), ("\\0host", "no")] {
            world.sh(&connect(name)).ok();
            assert_eq!(run.ask(&connect(name)), answer, "{name}");
        }
        run.finish();
    });
}

#[test]
fn a_port_can_be_bound_again_once_closed_but_not_listened_on_unbound() {
    in_own_network!();
    let world = World::new();
    let python = |code: &str| format!("python3 -c 'from socket import *\n{code}'");
    in_both_modes(&world, |run| {
        let flags = "--landlock-abi 2 --allow-net '*:4430' --allow-bind 8080";
        Ran::of(&mut run(flags, &python("for _ in 1, 2: s = socket(); s.bind((\"\", 8080)); s.close()"))).ok();
        Ran::of(&mut run(flags, &python("socket().listen()"))).denied();
        Ran::of(&mut run("", &python("socket().listen()"))).ok();
    });
}

#[test]
fn a_port_that_the_run_has_given_up_is_not_its_own_any_more() {
    in_own_network!();
    let world = World::new();
    let connect = "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", 4430))'";
    in_both_modes(&world, |run| {
        let mut run = Started::of(&mut run("--no-net", OBEY));
        let own = "python3 -c 'from socket import *; s = create_server((\"\", 4430)); create_connection((\"localhost\", 4430))'";
        assert_eq!(run.ask(own), "yes");
        let mut host = None;
        eventually("the port is free", || TcpListener::bind("127.0.0.1:4430").map(|bound| host = Some(bound)).is_ok());
        world.sh(connect).ok();
        assert_eq!(run.ask(connect), "no");
    });
}

#[test]
fn a_server_of_the_run_hears_the_run_and_not_the_host() {
    let code = r#"
import os, sys, threading
from socket import *
server = create_server(('127.0.0.1', 4430)); print('ready', flush=True); sys.stdin.readline()
client = create_connection(server.getsockname()); own = client.getsockname(); client.send(b'run'); client.close()
stream, peer = server.accept(); print(stream.recv(9).decode(), peer == own, flush=True)
for family, address in (AF_UNIX, '\0own'), (AF_INET, ('', 0)), (AF_INET6, ('', 0)):
    server = socket(family); server.bind(address); server.listen(); address = server.getsockname()
    if not os.fork(): server.accept()[0].send(b'x'); os._exit(0)
    server.close(); client = socket(family); client.connect(address); assert client.recv(1) == b'x'; os.wait()
    assert socket(family).connect_ex(address) != 0"#;
    in_own_network!();
    let world = World::new();
    std::fs::write(world.root.join("serve.py"), code).unwrap();
    in_both_modes(&world, |run| {
        for (flags, heard) in [("", "host False"), ("--no-net", "run True"), ("--publish 3000", "run True")] {
            let mut run = Started::of(&mut run(flags, "python3 ../serve.py"));
            let _host = TcpStream::connect("127.0.0.1:4430").and_then(|mut host| host.write(b"host").map(|_| host));
            assert_eq!(run.ask(""), heard, "{flags}");
            run.finish().ok();
        }
    });
}

#[test]
fn the_hosts_shared_memory_and_processes_are_closed_and_the_runs_own_are_not() {
    let world = World::new();
    let name = format!("/dev/shm/{}", world.root.file_name().unwrap().display());
    let other = Started::of(&mut world.shell(&format!("echo x > {name}; echo ready; read line; rm {name}")));
    let pid = other.child.id();
    in_both_modes(&world, |run| {
        for attempt in [
            format!("cat {name}"),
            format!("cat /proc/{pid}/cmdline"),
            format!("kill -0 {pid}"),
            format!("renice 1 {pid}"),
        ] {
            world.sh(&attempt).ok();
            Ran::of(&mut run("--landlock-abi 2", &attempt)).exits(1);
        }
        let own = format!(
            "echo x > {name}.own && cat {name}.own /proc/$$/cmdline /proc/self/status /proc/cpuinfo && kill -0 $$ && renice 19 $$"
        );
        Ran::of(&mut run("--landlock-abi 2", &own)).ok();
        assert!(!world.has(&format!("{name}.own")));
    });
    { other }.finish();
}

#[test]
fn if_the_broker_dies_so_does_the_run() {
    let world = World::new();
    in_both_modes(&world, |run| {
        let mut run = Started::of(&mut run("-v .", "echo ready; read line; touch made"));
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.child.id())).unwrap();
        kill(Pid::from_raw(children.split(' ').next().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
        run.finish().exits(137).says("was killed");
        eventually("every process ends", || world.processes().is_empty());
        assert!(!world.has("made"));
    });
}

#[test]
fn programs_can_be_run_once_written_and_waits_end_with_a_signal() {
    let code = r#"
import errno, os, select, signal, socket, subprocess
for _ in range(100):
    with open(os.open('program', os.O_CREAT | os.O_WRONLY, 0o700), 'w') as file: file.write('#!/bin/true')
    subprocess.run('./program', check=True)
def ring(*_): raise TimeoutError
signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.5); os.mkfifo('pipe')
try: open('pipe', 'w')
except TimeoutError: print('interrupted'); os.remove('pipe')
try: os.truncate('program', 2 << 20)
except OSError as error: print(errno.errorcode[error.errno])
for name in '', f'/proc/self/fd/{os.open(".", os.O_RDONLY)}/socket':
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen(); socket.socket(socket.AF_UNIX).connect(name or server.getsockname())
os.remove('socket'); client = socket.socket(); client.setblocking(False); client.connect_ex(('127.0.0.1', 4430))
select.select([], [client], []); print(errno.errorcode[client.connect_ex(('127.0.0.1', 4430))])"#;
    in_own_network!();
    let world = World::new();
    std::fs::write(world.root.join("calls.py"), code).unwrap();
    let flags = "-v . --max-file-size 1 --allow-net '*:4430'";
    in_both_modes(&world, |run| {
        _ = Ran::of(&mut run(flags, "python3 ../calls.py")).ok().prints("interrupted\nEFBIG\nECONNREFUSED")
    });
}
