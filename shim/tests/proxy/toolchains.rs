//! Node, Java, Go and ssh, with no proxy settings.

use std::net::TcpStream;
use std::{env, fs};

use super::{INTERCEPTED, Lab, TUNNELLED, VALUE, assert_hidden, local};
use crate::support::host::has_program;
use crate::support::{HOST, Ran, Started, eventually};

/// With the programs of whoever runs the tests.
fn with_toolchains() -> Lab {
    let lab = Lab::new();
    let path = format!("{}/bin:/usr/bin:/bin:{}", lab.world.root.display(), env::var("PATH").unwrap());
    lab.with_env("PATH", &path)
}

#[test]
fn node_reaches_allowed_hosts_with_no_proxy_settings() {
    if !HOST.namespaces {
        return;
    }
    need!(has_program("node"), "node");
    in_own_network!();
    let lab = with_toolchains();
    let code = "const get = url => fetch(url, { headers: { 'x-api-key': process.env.API_KEY } })
            .then(response => response.text(), error => error.cause.code).then(console.log);
        get('https://api.test/v1').then(() => get('https://other.test'))";
    for way in [TUNNELLED, INTERCEPTED] {
        let flags = local(&format!("{way} --proxy-allow api.test"));
        Ran::of(&mut lab.sandboxed(&flags, "env -u NODE_USE_ENV_PROXY node -e", code)).ok().prints("hello\nENOTFOUND");
    }
    assert_eq!(lab.seen("request")[1], format!("api.test /v1 {VALUE}"));
    assert!(lab.seen("lookup").is_empty());
}

#[test]
fn http2_streams_both_ways_and_keeps_its_trailers() {
    need!(has_program("node"), "node");
    in_own_network!();
    let lab = with_toolchains();
    let _server = Started::of(lab.shell(r#"exec node -e "$0""#).arg(include_str!("http2.js")));
    let code = "const [{ once }, proxy] = [require('events'), new URL(process.env.HTTPS_PROXY)];
        const headers = { 'proxy-authorization': 'Basic ' + btoa(`${proxy.username}:${proxy.password}`) };
        const tunnel = require('http').request({ host: proxy.hostname, port: proxy.port, method: 'CONNECT', path: 'api.test:443', headers });
        tunnel.end().on('connect', async (_, socket) => {
            const session = require('http2').connect('https://api.test', { socket });
            const stream = session.request({ ':method': 'POST', ':path': '/v1', te: 'trailers', 'x-api-key': process.env.API_KEY });
            const [head] = await once(stream, 'response');
            console.log(head['x-real'], head['x-te']);
            for (const message of ['one', 'two']) {
                stream.write(message);
                console.log(String(await once(stream, 'data')));
            }
            const [trailers] = await once(stream.end(), 'trailers');
            console.log(trailers['grpc-status'], trailers['x-echo'] == process.env.API_KEY);
            process.exit();
        })";
    let flags = format!("{INTERCEPTED} --proxy-ca ca.pem --proxy-resolve api.test=127.0.0.1:9443");
    let ran = Ran::of(&mut lab.sandboxed(&flags, "env -u NODE_USE_ENV_PROXY node -e", code));
    assert_hidden(ran.ok().prints("true trailers\none\ntwo\n0 true"));
}

#[test]
fn java_reaches_allowed_hosts_with_no_proxy_settings() {
    if !HOST.namespaces {
        return;
    }
    need!(has_program("javac"), "a JDK");
    in_own_network!();
    let lab = with_toolchains();
    let source = r#"import java.net.*; import java.net.http.*;
        class Get { public static void main(String[] urls) throws Exception {
            for (var url : urls) {
                var request = HttpRequest.newBuilder(URI.create(url)).header("x-api-key", System.getenv("API_KEY"));
                try {
                    System.out.println(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
                } catch (ConnectException refused) { System.out.println("refused"); }
            }
        } }"#;
    fs::write(lab.world.project.join("Get.java"), source).unwrap();
    // Java reads no PEM file, so the command makes a store of the run's CA and the test's.
    let script = r#"set -e; for file in $NODE_EXTRA_CA_CERTS ca.pem; do
            keytool -importcert -noprompt -alias $file -file $file -keystore store -storepass password; done
        java -Djavax.net.ssl.trustStore=store -Djavax.net.ssl.trustStorePassword=password Get.java \
            https://api.test/v1 https://other.test https://far.test"#;
    let flags = local(&format!("-v . {INTERCEPTED} --proxy-allow other.test"));
    lab.run(&flags, script).ok().prints("hello\nhello\nrefused");
    assert_eq!(lab.seen("request")[0], format!("api.test /v1 {VALUE}"));
    assert!(lab.seen("lookup").is_empty());
}

#[test]
fn a_static_go_program_finds_its_hosts_through_the_proxy_and_under_port_rules() {
    need!(has_program("go"), "go");
    in_own_network!();
    let lab = with_toolchains();
    let source = r#"package main
        import ("fmt"; "io"; "net/http"; "os")
        func main() {
            for _, url := range os.Args[1:] {
                request, _ := http.NewRequest("GET", url, nil)
                request.Header.Set("x-api-key", os.Getenv("API_KEY"))
                if response, err := new(http.Transport).RoundTrip(request); err != nil {
                    fmt.Println("refused")
                } else { io.Copy(os.Stdout, response.Body); fmt.Println() }
            }
        }"#;
    fs::write(lab.world.project.join("get.go"), source).unwrap();
    lab.run("-v . --no-net", "GOCACHE=$PWD/cache CGO_ENABLED=0 go build get.go").ok();
    if HOST.namespaces {
        let flags = local(&format!("{INTERCEPTED} --proxy-allow other.test"));
        lab.run(&flags, "./get https://api.test/v1 https://other.test https://far.test")
            .prints("hello\nhello\nrefused");
        assert_eq!(lab.seen("request")[0], format!("api.test /v1 {VALUE}"));
        assert!(lab.seen("lookup").is_empty());
    }
    if HOST.abi >= 10 {
        lab.run("--allow-net '*:80'", "./get http://loopback.test").prints("hello");
        lab.run("--allow-net '*:443'", "./get http://loopback.test").prints("refused");
    }
}

#[test]
fn git_clones_over_ssh_when_a_rule_names_the_port() {
    if !HOST.namespaces {
        return;
    }
    need!(has_program("ssh") && has_program("/usr/sbin/sshd"), "ssh and sshd");
    in_own_network!();
    let lab = Lab::new();
    let account = lab.sh(r#"echo "git:x:$(id -u):$(id -g)::$HOME:/bin/sh""#).stdout;
    lab.replace_file("/etc/passwd", &account);
    let setup = r#"set -e; for key in key ../outside/host; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        echo "git.test $(cat ../outside/host.pub)" > known
        git init -q ~/r; cd ~/r; echo cloned > file; git add file; git commit -qm one"#;
    lab.sh(setup).ok();
    let sshd = "echo starting; exec /usr/sbin/sshd -D -f /dev/null -h $ROOT/outside/host -o ListenAddress=127.0.0.1:2222 \
        -o AuthorizedKeysFile=$PWD/key.pub -o StrictModes=no -o PidFile=none";
    let _server = Started::of(&mut lab.shell(sshd));
    eventually("sshd listens", || TcpStream::connect("127.0.0.1:2222").is_ok());
    let script =
        "GIT_SSH_COMMAND='ssh -F none -i key -o UserKnownHostsFile=known' git clone -q git@git.test:r && cat r/file";
    let flags = "-v . --proxy-resolve git.test=127.0.0.1:2222 --proxy-allow git.test";
    lab.run(flags, script).exits(128).says("Connection refused");
    lab.run(&format!("{flags}:22"), script).ok().prints("cloned");
}
