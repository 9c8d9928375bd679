//! The proxy is the only way out, and is confined itself.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{INTERCEPTED, Lab, TUNNELLED, local};
use crate::support::{OBEY, eventually};

#[test]
fn nothing_is_reached_but_through_the_proxy() {
    in_own_network!();
    let lab = Lab::new();
    let far = lab.far_host();
    need!(far.is_some(), "veth");
    let code = r"
        for host in '127.0.0.1', '192.0.2.1', '192.0.2.2':
            print(fails(lambda: socket.create_connection((host, 443))), end=' ')
        query = b'\0\0\1\0\0\1\0\0\0\0\0\0\3far\4test\0\0\1\0\1'
        print(fails(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(query, ('192.0.2.2', 53))))";
    lab.python("--proxy-allow far.test", code).ok().prints("True True True True");
    lab.python("", code).ok().prints("False False False False");
}

#[test]
fn the_proxys_port_is_closed_on_every_other_address() {
    in_own_network!();
    let lab = Lab::new();
    let far = lab.far_host();
    need!(far.is_some(), "veth");
    let script = r#"echo ${HTTPS_PROXY##*:}; read _; curl -sS --noproxy '*' http://192.0.2.1:${HTTPS_PROXY##*:}"#;
    let mut started = lab.start(TUNNELLED, &format!("echo ready; {script}"));
    let listener = std::net::TcpListener::bind(format!("192.0.2.1:{}", started.line())).unwrap();
    started.finish().exits(7);
    std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
}

#[test]
fn the_runs_own_servers_are_reached_on_any_port() {
    in_own_network!();
    let code = "
        import http.server, subprocess, threading
        for port in 0, 8080:
            server = http.server.HTTPServer(('127.0.0.1', port), http.server.SimpleHTTPRequestHandler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            for host in 'localhost', '127.0.0.1':
                subprocess.run(['curl', '-sSf', f'http://{host}:{server.server_port}/ca.pem'], check=True)";
    Lab::new().python(TUNNELLED, code).ok();
}

#[test]
fn the_network_closes_when_the_proxy_dies_and_the_run_says_so() {
    in_own_network!();
    let lab = Lab::new();
    let mut started = lab.start(&local(&format!("{TUNNELLED} --report report.json")), OBEY);
    assert_eq!(started.ask("curl -sf https://api.test"), "yes");
    let pid = lab.proxy().unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    eventually("the proxy has ended", || lab.proxy().is_none());
    assert_eq!(started.ask("curl -sf https://api.test || curl -sf --noproxy '*' https://api.test"), "no");
    started.finish().says("the network is closed");
    assert!(lab.world.read("report.json").contains("the proxy ended"));
}

#[test]
fn the_proxy_ends_with_the_run_however_that_ends() {
    in_own_network!();
    let lab = Lab::new();
    lab.run(INTERCEPTED, "exit 3").exits(3);
    assert_eq!(lab.proxy(), None);
    let started = lab.start(INTERCEPTED, OBEY);
    assert!(lab.proxy().is_some());
    started.signal(Signal::SIGKILL, false);
    eventually("the proxy has ended", || lab.proxy().is_none());
}

#[test]
fn every_thread_of_the_proxy_is_under_seccomp_and_its_memory_is_closed() {
    in_own_network!();
    let lab = Lab::new();
    let _started = lab.start(&format!("{INTERCEPTED} --proxy-audit audit.jsonl"), OBEY);
    let filters = |status: String| {
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:\t")).unwrap();
        (count.parse::<u32>().unwrap(), status.contains("NoNewPrivs:\t1"))
    };
    let (inherited, _) = filters(lab.sh("cat /proc/self/status").stdout);
    let proxy = lab.proxy().unwrap();
    for thread in fs::read_dir(proxy.join("task")).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert!(matches!(filters(status), (count, true) if count > inherited));
    }
    lab.sh(&format!("cat {}/environ", proxy.display())).denied();
}

/// The C library opens the file that `HOSTALIASES` names at each lookup, which shows what the proxy may read.
#[test]
fn the_proxy_reads_what_lookups_need_and_none_of_the_users_files() {
    in_own_network!();
    let lab = Lab::new();
    let (aliases, in_home) = ("alias loopback.test\n", lab.world.root.join("home/aliases"));
    fs::write(&in_home, aliases).unwrap();
    lab.replace_file("/etc/hosts", aliases);
    let code = "print(connect('alias:443')[0])";
    let lab = lab.with_env("HOSTALIASES", in_home.to_str().unwrap());
    lab.sh("getent hosts alias").ok();
    lab.python("--proxy-allow alias", code).prints("502");
    lab.with_env("HOSTALIASES", "/etc/hosts").python("--proxy-allow alias", code).prints("403").says("is loopback");
}
