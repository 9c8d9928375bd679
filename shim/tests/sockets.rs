//! Unix sockets that the test binds, standing in for tmux, Docker and the user bus.

use std::fs::{self, Permissions};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use crate::support::{HOST, OBEY, World};

fn listen(path: &Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    listener
}

fn connect(address: impl AsRef<Path>) -> String {
    format!(r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("{}")'"#, address.as_ref().display())
}

/// The newest plan that this kernel runs, and one that has only covers to close sockets with.
fn lowerings() -> Vec<String> {
    std::collections::BTreeSet::from([HOST.abi.min(10), HOST.abi.min(8)])
        .iter()
        .map(|abi| format!("--landlock-abi {abi}"))
        .collect()
}

#[test]
fn the_hosts_sockets_are_closed_in_every_network_mode_unless_named() {
    in_own_network!();
    let world = World::new().with("mkdir ~/.gnupg");
    let in_tmp = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in("/tmp").unwrap();
    let paths =
        [world.root.join("home/s"), world.root.join("home/.gnupg/s"), world.project.join("s"), in_tmp.path().join("s")];
    let _listeners = paths.each_ref().map(|path| listen(path));

    for abi in lowerings() {
        for (path, network) in paths.iter().zip(["", "--no-net", "", "--no-net"]) {
            let flags = format!("-v . {abi} {network}");
            world.run(&flags, &connect(path)).denied();
            world.run(&format!("{flags} --allow-unix {}", path.display()), &connect(path)).ok();
            world.sh(&format!("porta can connect {} {flags}", path.display())).exits(1);
        }
        world.run(&format!("{abi} --allow-unix {}", paths[1].display()), &connect(&paths[0])).denied();
        if HOST.namespaces {
            world.run(&format!("{abi} --private-tmp --allow-unix {}", paths[3].display()), &connect(&paths[3])).ok();
        }
    }
}

#[test]
fn sockets_made_inside_work() {
    let code = "import socket, tempfile
for address in tempfile.mkdtemp(dir='.') + '/s', '\\0inside':
    server = socket.socket(socket.AF_UNIX); server.bind(address); server.listen()
    socket.socket(socket.AF_UNIX).connect(address)";
    in_own_network!();
    for network in ["", "--no-net"] {
        World::new().python(&format!("-v . {network}"), code).ok();
    }
}

#[test]
fn abstract_sockets_and_those_bound_later_are_closed() {
    in_own_network!();
    let world = World::new();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name("bus").unwrap()).unwrap();
    world.sh(&connect("\\0bus")).ok();
    if HOST.namespaces {
        world.run("--no-net", &connect("\\0bus")).says("Connection refused");
    }
    if HOST.abi >= 6 || HOST.brokered {
        world.run("", &connect("\\0bus")).denied();
    }

    let mut run = world.start("-v . --deny-unix late", OBEY);
    let _late = listen(&world.project.join("late"));
    world.sh(&connect("late")).ok();
    assert_eq!([run.ask(&connect("late")), run.ask("test -S late")], ["no", "yes"]);
}

#[test]
fn the_runtime_directory_is_covered_for_sockets_bound_later() {
    in_own_network!();
    let world = World::new();
    let script = r#"XDG_RUNTIME_DIR=$ROOT/outside exec porta run $MODE --landlock-abi 2 -- sh -c "$0""#;
    let mut run = crate::support::Started::of(world.shell(script).arg(OBEY));
    let _bus = listen(&world.root.join("outside/bus"));
    world.sh(&connect("../outside/bus")).ok();
    assert_eq!(run.ask(&connect("../outside/bus")), "no");
}

#[test]
fn name_lookup_sockets_are_open_unless_the_network_is_closed_or_they_are_denied() {
    in_own_network!();
    let world = World::new();
    let mut mount = std::process::Command::new("sh");
    assert!(mount.args(["-c", "mount -t tmpfs none /run && mkdir /run/nscd"]).status().unwrap().success());
    let nscd = listen("/run/nscd/socket".as_ref());
    // Hanging up makes the C library's own lookups go on without it.
    std::thread::spawn(move || nscd.incoming().for_each(drop));
    let reach = connect("/run/nscd/socket");
    for abi in lowerings() {
        world.run(&abi, &reach).ok();
        world.run(&format!("{abi} --deny-unix nscd"), &reach).denied();
        world.run(&format!("{abi} --no-net"), &reach).denied();
    }
}
