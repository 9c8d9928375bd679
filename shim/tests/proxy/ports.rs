//! Single ports of the host's loopback and the run's.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::{Lab, TUNNELLED, with_client};
use crate::support::{HOST, Started, World, eventually};

#[test]
fn a_named_port_of_the_host_is_reached_and_no_other() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        stream = socket.create_connection(('localhost', 7000))
        stream.sendall(b'query')
        stream.shutdown(socket.SHUT_WR)
        same(read_all(stream), b'greeting\nquery')
        for address in ('127.0.0.1', 80), ('127.0.0.1', 7001): assert fails(lambda: socket.create_connection(address))";
    for beside in ["", "--loopback-only", TUNNELLED] {
        lab.python(&format!("--allow-net localhost:7000 {beside}"), code).ok();
    }
    assert_eq!(lab.seen("connection"), ["7000"; 3]);
}

#[test]
fn what_is_sent_just_before_the_command_exits_is_delivered() {
    in_own_network!();
    let lab = Lab::new();
    let sizes = ["1", "100000", "4000000"];
    for (runs, size) in sizes.iter().enumerate() {
        let code = format!("socket.create_connection(('127.0.0.1', 7001)).sendall(bytes({size})); os._exit(0)");
        let audit = if HOST.namespaces { "--proxy-audit audit.jsonl" } else { "" };
        lab.python(&format!("--allow-net localhost:7001 {audit}"), &code).ok();
        eventually("the server has read to the end", || lab.seen("bytes").len() > runs);
    }
    assert_eq!(lab.seen("bytes"), sizes);
}

#[test]
fn a_published_port_is_on_the_hosts_loopback_alone_and_only_during_the_run() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        published, private = (socket.create_server(('127.0.0.1', port)) for port in (3000, 3001))
        print('ready', flush=True)
        stream = published.accept()[0]
        stream.sendall(read_all(stream).upper())";
    let mut started = Started::of(&mut lab.sandboxed("--publish 3000", "python3 -c", &with_client(code)));
    // Without namespaces the handshake works, and `broker.rs` shows that it gets no further.
    assert!(TcpStream::connect("127.0.0.1:3001").is_err() || !HOST.namespaces);
    assert!(TcpStream::connect("127.0.0.2:3000").is_err());
    let (mut stream, mut answer) = (TcpStream::connect("127.0.0.1:3000").unwrap(), String::new());
    stream.write_all(b"page").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "PAGE");
    started.finish().ok();
    assert!(TcpStream::connect("127.0.0.1:3000").is_err());
}

#[test]
fn a_port_that_is_taken_on_either_loopback_address_cannot_be_published() {
    if !HOST.namespaces {
        return;
    }
    in_own_network!();
    let world = World::new();
    for address in ["127.0.0.1:3000", "[::1]:3000"] {
        // The host may have no IPv6.
        if let Ok(_taken) = TcpListener::bind(address) {
            world.run("--publish 3000", "echo ran").refused("cannot publish port 3000");
        }
    }
    world.run("--publish 3000", "true").ok();
}

#[test]
fn a_reset_by_the_command_reaches_the_server_as_a_reset() {
    in_own_network!();
    let (lab, listener) = (Lab::new(), TcpListener::bind("127.0.0.1:5432").unwrap());
    for (linger, ending) in [(0, Ok(0)), (1, Err(ErrorKind::ConnectionReset))] {
        let code = format!(
            "import struct
        stream = socket.create_connection(('127.0.0.1', 5432))
        print('ready', flush=True)
        stream.recv(1)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', {linger}, 0))
        stream.close()"
        );
        let mut started =
            Started::of(&mut lab.sandboxed("--allow-net localhost:5432", "python3 -c", &with_client(&code)));
        let mut stream = listener.accept().unwrap().0;
        stream.write_all(b"x").unwrap();
        assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), ending);
        started.finish().ok();
    }
}

#[test]
fn loopback_only_refuses_every_rule_that_leaves_the_machine() {
    let world = World::new();
    for rule in ["--proxy-allow api.test", "--proxy-deny api.test", "--credential K=api.test", "--allow-net '*:443'"] {
        world.sh(&format!("porta compile $MODE --loopback-only {rule}")).refused("leaves the machine");
    }
    world.sh("porta compile $MODE --loopback-only --allow-net localhost:5432 --publish 3000").ok();
}

#[test]
fn rules_for_different_networks_do_not_mix() {
    let world = World::new();
    for rule in ["--allow-net localhost:5432", "--publish 3000", TUNNELLED, "--credential K=api.test"] {
        world.sh(&format!("porta compile $MODE {rule} --allow-net '*:443'")).refused("needs the host's network");
        world.sh(&format!("porta compile $MODE {rule} --no-net")).refused("cannot stand beside --no-net");
        world.sh(&format!("porta compile $MODE {rule}")).ok();
    }
    world.sh("porta compile $MODE --publish 3000 --allow-net localhost:3000").refused("relayed the other way");
}
