//! Each test makes a network namespace, and its own servers in it.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::{fs, thread};

use crate::support::{HOST, World};

const PORTS: &str = "--allow-net '*:4430'";

fn python(body: &str) -> String {
    format!("from socket import *\n{body}")
}

fn connect(port: u16) -> String {
    python(&format!("create_connection(('127.0.0.1', {port}))"))
}

#[test]
fn no_net_reaches_nothing_of_the_host() {
    in_own_network!();
    let (world, _server) = (World::new(), TcpListener::bind("127.0.0.1:4430").unwrap());
    let datagrams = UdpSocket::bind("127.0.0.1:4430").unwrap();
    let send = |word| python(&format!("socket(AF_INET, SOCK_DGRAM).sendto(b'{word}', ('127.0.0.1', 4430))"));
    world.python("--no-net", &connect(4430)).exits(1);
    world.python("--no-net", &send("closed"));
    world.python("", &connect(4430)).ok();
    world.python("", &send("open")).ok();
    let mut first = [0; 4];
    datagrams.recv(&mut first).unwrap();
    assert_eq!(&first, b"open");
}

#[test]
fn no_net_leaves_the_runs_own_loopback() {
    let world = World::new();
    let code =
        "for port in 0, 8080: server = create_server(('localhost', port)); create_connection(server.getsockname())";
    world.python("--no-net", &python(code)).ok();
}

#[test]
fn port_rules_open_only_their_ports() {
    in_own_network!();
    let world = World::new();
    let _servers = ["127.0.0.1:4430", "127.0.0.1:4431"].map(|address| TcpListener::bind(address).unwrap());
    world.python(PORTS, &connect(4430)).ok();
    world.python(PORTS, &connect(4431)).denied();
    let serve = |port| python(&format!("create_server(('127.0.0.1', {port}))"));
    let flags = format!("{PORTS} --allow-bind 8080");
    world.python(&flags, &serve(8080)).ok();
    world.python(&flags, &serve(8081)).denied();
    world.python(&flags, &serve(0)).denied();
}

#[test]
fn other_protocols_give_no_way_round_a_port_rule() {
    in_own_network!();
    let world = World::new();
    let _server = TcpListener::bind("127.0.0.1:4431").unwrap();
    // This setting belongs to the test's own network namespace.
    fs::write(
        "/proc/sys/net/ipv4/ping_group_range",
        format!("{0} {0}", world.uid.unwrap_or(nix::unistd::getegid().as_raw())),
    )
    .unwrap();
    for (attempt, error) in [
        ("socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', 4430))", "PermissionError"),
        ("socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP)", "PermissionError"),
        ("socket(AF_INET, SOCK_STREAM, 262).connect(('127.0.0.1', 4431))", "Protocol not supported"),
        ("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', 4431))", "Operation not supported"),
        ("socket().sendmsg([b'x'], [], MSG_FASTOPEN, ('127.0.0.1', 4431))", "Operation not supported"),
    ] {
        world.python("", &python(attempt)).ok();
        world.python(PORTS, &python(attempt)).exits(1).says(error);
    }
    // SCTP's one-to-many form. Few kernels have it, so the control is that the kernel is asked at all.
    let sctp = python("socket(AF_INET, SOCK_SEQPACKET, 132)");
    assert!(!world.python("", &sctp).stderr.contains("PermissionError"));
    world.python(PORTS, &sctp).says("PermissionError");
}

/// Answers any question for an IPv4 address with 127.0.0.9.
fn answer(query: &[u8]) -> Vec<u8> {
    let end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
    let head = [query[0], query[1], 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0];
    [&head, &query[12..end], &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 127, 0, 0, 9]].concat()
}

#[test]
fn names_resolve_under_port_rules() {
    in_own_network!();
    let world = World::new().with("echo nameserver 127.0.0.1 > ../resolv.conf; echo 'hosts: dns' > ../nsswitch.conf");
    let own_files = "mount -t tmpfs none /run; mount -t tmpfs none /mnt; cp -a /etc/passwd /etc/ld.so.cache $0/*.conf /mnt; mount --bind /mnt /etc";
    assert!(Command::new("sh").args(["-ec", own_files]).arg(&world.root).status().unwrap().success());
    let (streams, datagrams) = (TcpListener::bind("127.0.0.1:53").unwrap(), UdpSocket::bind("127.0.0.1:53").unwrap());
    thread::spawn(move || {
        for mut stream in streams.incoming().flatten() {
            let mut query = [0; 512];
            stream.read_exact(&mut query[..2]).unwrap();
            let length = usize::from(query[1]);
            stream.read_exact(&mut query[..length]).unwrap();
            let answer = answer(&query);
            stream.write_all(&[&[0, answer.len() as u8], &answer[..]].concat()).unwrap();
        }
    });
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = datagrams.recv_from(&mut query) {
            datagrams.send_to(&answer(&query), client).unwrap();
        }
    });
    let look_up = python("print(gethostbyname('name.test'))");
    world.python(&format!("{PORTS} --landlock-abi 2"), &look_up).ok().prints("127.0.0.9");
    // As musl and Go do, which ignore RES_OPTIONS.
    let over_udp = world.python(&format!("{PORTS} -e RES_OPTIONS="), &look_up);
    assert_eq!(over_udp.stdout, if HOST.abi >= 10 { "127.0.0.9\n" } else { "" });
}
