//! The record of decisions.

use super::{INTERCEPTED, Lab, TUNNELLED, local};
use crate::support::{HOST, Ran, host};

const AUDIT: &str = "--proxy-audit audit.jsonl";

#[test]
fn each_kind_of_decision_is_appended() {
    in_own_network!();
    let lab = Lab::new();
    let flags = local(&format!("{AUDIT} {INTERCEPTED} --proxy-allow unknown.example"));
    lab.python(&flags, "get('/v1'); get('/admin'); connect('other.test:22')").ok();
    lab.python(&flags, "connect('unknown.example:443')").ok();
    let expected = [
        "allow api.test:443",
        "substitute api.test:443",
        "allow api.test:443",
        "deny api.test:443",
        "deny other.test:22",
        "error unknown.example:443",
    ];
    assert_eq!(lab.decisions(), expected);
    let entry: serde_json::Value = serde_json::from_str(lab.world.read("audit.jsonl").lines().nth(1).unwrap()).unwrap();
    assert!(entry["ts"].is_u64() && entry["reason"] == "the credential API_KEY", "{entry}");
}

#[test]
fn a_port_of_the_host_is_recorded_or_else_the_run_is_refused() {
    in_own_network!();
    let (lab, script) = (Lab::new(), "curl -sf http://localhost");
    let ran = lab.run(&format!("{AUDIT} --allow-net localhost:80"), script);
    if HOST.namespaces {
        ran.prints("hello");
        assert_eq!(lab.decisions(), ["allow localhost:80"]);
        lab.run("--proxy-audit /dev/full --allow-net localhost:80", script).prints("").says("cannot write the audit");
    } else {
        ran.refused("--accept-gap unaudited-ports");
        lab.run("--allow-net localhost:80", script).prints("hello");
    }
}

#[test]
fn a_decision_is_in_the_file_when_the_server_hears_of_the_request() {
    in_own_network!();
    let lab = Lab::new();
    for (way, decision) in [(TUNNELLED, "allow"), (INTERCEPTED, "substitute")] {
        let code = format!("assert '{decision}' in get('/v1/audit')[1]");
        lab.python(&local(&format!("{AUDIT} {way}")), &code).ok();
    }
}

#[test]
fn nothing_proceeds_if_the_record_cannot_be_written_or_synced() {
    in_own_network!();
    let lab = Lab::new();
    let flags = local(&format!("{AUDIT} {INTERCEPTED} --proxy-allow other.test,api.test:80"));
    let script = "for url in https://api.test https://other.test http://api.test; do curl -sf $url; done";
    let mut unsynced = lab.sandboxed(&flags, "sh -c", script);
    host::refuse(&mut unsynced, &[libc::SYS_fdatasync, libc::SYS_fsync], libc::EIO);
    Ran::of(&mut unsynced).prints("").says("cannot write the audit file");
    lab.run(&flags.replace("audit.jsonl", "/dev/full"), script).prints("").says("cannot write the audit file");
    lab.run(&flags.replace("audit.jsonl", "/usr/audit.jsonl"), script).refused("audit file");
    assert!(lab.seen("connection").is_empty());
    lab.run(&flags, script).prints(&"hello".repeat(3));
}

#[test]
fn decisions_made_at_once_each_get_a_whole_line() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        streams = [dial() for _ in range(100)]
        for number, stream in enumerate(streams):
            stream.sendall(f'CONNECT n{number}.test:443 HTTP/1.1\r\n{LOGIN}\r\n\r\n'.encode())
        for stream in streams: read_head(stream)";
    lab.python(&format!("{AUDIT} {TUNNELLED}"), code).ok();
    let mut expected: Vec<_> = (0..100).map(|number| format!("deny n{number}.test:443")).collect();
    let mut decisions = lab.decisions();
    expected.sort();
    decisions.sort();
    assert_eq!(decisions, expected);
}

#[test]
fn a_hostile_name_stays_text_in_the_log_and_on_the_terminal() {
    in_own_network!();
    let lab = Lab::new();
    let code = r#"
        for host in '\x1b[2J.test', 'a"b.test', 'a\x9bb.test', 'a\u202eb.test', "$(id)';.test":
            same(connect(host + ':443')[0], 400)
            same(get('/v1', {'host': host})[0] in (400, 403), True)
            fails(lambda: socket.getaddrinfo(host.encode(), 443))"#;
    let ran = lab.python(&local(&format!("{AUDIT} {INTERCEPTED}")), code);
    for text in [&ran.ok().stderr, &lab.world.read("audit.jsonl")] {
        assert!(text.chars().all(|character| matches!(character, ' '..='~' | '\n')), "{text:?}");
    }
    assert!(lab.decisions().contains(&"deny $(id)';.test:443:0".into()));
}

#[test]
fn the_command_cannot_change_the_record() {
    in_own_network!();
    let lab = Lab::new();
    let flags = format!("-v . {AUDIT} {TUNNELLED}");
    for change in ["echo forged >> audit.jsonl", "rm audit.jsonl", "mv audit.jsonl moved"] {
        lab.run(&flags, change).denied();
    }
    lab.run(&flags, "echo fine > beside.jsonl").ok();
}
