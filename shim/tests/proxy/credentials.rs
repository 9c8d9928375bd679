//! Where a credential comes from, where it goes, and where it must not turn up.

use std::fs;

use super::{INTERCEPTED, Lab, TELLTALE, VALUE, assert_hidden, local};
use crate::support::Ran;

const CURL: &str = r#"curl -sS -H "x-api-key: $API_KEY" https://api.test/v1/x"#;

/// Compiles a policy file whose credential has this source, and runs `script` under it.
fn run_with_source(lab: &Lab, from: &str, script: &str) -> Ran {
    let policy = format!("[[credentials]]\nname = 'API_KEY'\nfrom = {{ {from} }}\nhosts = ['api.test/v1']\n");
    fs::write(lab.world.project.join("porta.toml"), policy).unwrap();
    let compile = format!("porta compile --trust $MODE {} -o plan.bin >&2", local(""));
    let ran = Ran::of(lab.shell(&format!(r#"{compile} && porta-exec plan.bin -- sh -c "$0""#)).arg(script));
    assert_hidden(&ran);
    ran
}

/// The value is in `~/key`, and not in `API_KEY`.
fn with_key_file() -> Lab {
    let lab = Lab::new().with_env("API_KEY", "not this");
    lab.sh(&format!("echo {VALUE} > ~/key")).ok();
    lab
}

#[track_caller]
fn assert_sent_once(lab: &Lab) {
    assert_eq!(lab.seen("request"), [format!("api.test /v1/x {VALUE}")]);
}

#[test]
fn the_server_gets_the_value_of_which_the_command_has_a_placeholder() {
    in_own_network!();
    let lab = Lab::new();
    let flags = "-v . --credential API_KEY=api.test/v1 --proxy-allow api.test \
        --proxy-resolve api.test=127.0.0.1:8443 --proxy-ca ca.pem";
    assert_hidden(lab.run(flags, CURL).ok().prints("hello").says("the credential API_KEY"));
    assert_sent_once(&lab);
}

#[test]
fn each_run_has_its_own_placeholder_and_authority() {
    in_own_network!();
    let lab = Lab::new();
    let show = || lab.run(INTERCEPTED, "echo $API_KEY; cksum < $NODE_EXTRA_CA_CERTS").ok().stdout.clone();
    let (first, second) = (show(), show());
    assert!(first.starts_with("porta-cred-API_KEY-"));
    assert!(first.lines().zip(second.lines()).all(|(first, second)| first != second));
    let stale = first.lines().next().unwrap();
    lab.run(&local(INTERCEPTED), &format!("API_KEY={stale}; {CURL}")).ok();
    assert_eq!(lab.seen("request"), [format!("api.test /v1/x {stale}")]);
}

#[test]
fn the_value_goes_into_the_path_the_query_headers_and_basic_logins() {
    in_own_network!();
    let lab = Lab::new();
    let script = r#"set -e; curl -sS "https://api.test/v1/$API_KEY/x?key=$API_KEY"
        curl -sS --http1.1 -H "Authorization: Bearer $API_KEY" https://api.test/v1
        curl -sS -u "user:$API_KEY" https://api.test/v1"#;
    lab.run(&local(INTERCEPTED), script).ok();
    let login = lab.sh("printf user:$API_KEY | base64").stdout;
    let encoded = "sk-real%2F0123%2B456789abcdef";
    let sent =
        [format!("/{encoded}/x?key={encoded} -"), format!(" Bearer {VALUE}"), format!(" Basic {}", login.trim())];
    assert_eq!(lab.seen("request"), sent.map(|rest| format!("api.test /v1{rest}")));
}

#[test]
fn git_clones_and_pushes_with_a_placeholder_for_its_password() {
    in_own_network!();
    let lab = Lab::new();
    lab.sh("git init -q --bare ../outside/r.git").ok();
    let script = "set -e; git clone -q https://user:$API_KEY@api.test/v1/r.git a; echo pushed > a/file
        git -C a add file; git -C a commit -qm one; git -C a push -q origin main
        git clone -q https://user:$API_KEY@api.test/v1/r.git b; cat b/file
        GIT_TERMINAL_PROMPT=0 git ls-remote https://user:wrong@api.test/v1/r.git";
    let flags = local(&format!("-v . {INTERCEPTED}"));
    assert_hidden(lab.run(&flags, script).exits(128).prints("pushed").says("Authentication failed"));
}

#[test]
fn pythons_own_client_verifies_the_certificates_strictly() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        from urllib.request import Request, urlopen
        print(urlopen(Request('https://api.test/v1/x', headers={'x-api-key': KEY}), context=strict()).read())";
    lab.python(&local(INTERCEPTED), code).ok().prints("b'hello'");
    assert_sent_once(&lab);
}

#[test]
fn a_placeholder_outside_its_path_is_refused_before_anything_is_sent() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        stream = secure()
        for path in '/', '/v10', '/v1/../admin', '/v1/%2e%2e/admin', '/v1/%252E%252E/x', '/v1/..%2fx', '/v1/..;/x', '/x?/v1':
            same((path, get(path, stream=stream)[0]), (path, 403))
        same(get('/admin?key=' + KEY, {'x-api-key': None})[0], 403)
        same(get('/admin', {'x-api-key': None, 'authorization': 'Basic ' + base64.b64encode(KEY.encode()).decode()})[0], 403)";
    lab.python(&local(INTERCEPTED), code).ok().says("API_KEY is not bound to this host and path");
    assert!(lab.seen("connection").is_empty());
    let code = "
        for path in '/v1', '/v1/', '/v1?a=/../', '/v1/a..b': same(get(path)[0], 200)
        same(get('/admin', {'x-api-key': None})[0], 200)";
    lab.python(&local(INTERCEPTED), code).ok();
}

#[test]
fn the_value_goes_to_no_other_host_and_never_over_plain_http() {
    in_own_network!();
    let lab = Lab::new().with_env("OTHER_KEY", "another-value");
    let flags = format!("{INTERCEPTED} --credential OTHER_KEY=other.test --proxy-allow a.api.test,api.test:80");
    let code = "
        same(get('/v1', {'host': 'other.test'}, secure('other.test'))[0], 403)
        same(get('/v1', {'host': 'other.test', 'x-api-key': os.environ['OTHER_KEY']}, secure('other.test'))[0], 200)
        same(get('/v1', {'host': 'a.api.test'}, secure('a.api.test'))[0], 200)
        same(get('/v1', stream=tunnel('api.test:80'))[0], 200)
        print(KEY)";
    let key = lab.python(&local(&flags), code).ok().stdout.trim().to_owned();
    let expected =
        ["other.test /v1 another-value".into(), format!("a.api.test /v1 {key}"), format!("api.test /v1 {key}")];
    assert_eq!(lab.seen("request"), expected);
}

#[test]
fn the_value_goes_only_to_a_server_that_proves_its_name() {
    in_own_network!();
    let lab = Lab::new();
    let untrusted = format!("{INTERCEPTED} --proxy-resolve api.test=127.0.0.1:443");
    assert_hidden(lab.python(&untrusted, "same(get('/v1')[0], 502)").ok().says("UnknownIssuer"));
    let misnamed = "same(get('/', {'host': 'unnamed.test'}, secure('unnamed.test'))[0], 502)";
    assert_hidden(lab.python(&local("--credential API_KEY=unnamed.test"), misnamed).ok().says("not valid for name"));
    lab.run(&format!("{untrusted} --proxy-ca ca.pem"), CURL).ok();
    assert_sent_once(&lab);
}

#[test]
fn the_value_can_come_from_another_variable() {
    in_own_network!();
    let lab = Lab::new().with_env("API_KEY", "not this").with_env("SOURCE", VALUE);
    run_with_source(&lab, "env = 'SOURCE'", &format!("env; {CURL}")).ok();
    assert_sent_once(&lab);
    run_with_source(&lab, "env = 'UNSET'", "echo ran").refused("UNSET is not set");
}

#[test]
fn the_value_can_come_from_a_file_which_is_then_closed() {
    in_own_network!();
    let lab = with_key_file();
    run_with_source(&lab, "file = '~/key'", &format!("{CURL} && cat ~/key")).denied().prints("hello");
    assert_sent_once(&lab);
    run_with_source(&lab, "file = '~/absent'", "echo ran").refused("cannot get the credential API_KEY");
}

#[test]
fn the_value_can_come_from_a_command() {
    in_own_network!();
    let lab = with_key_file();
    run_with_source(&lab, "command = 'cat ~/key'", CURL).ok();
    assert_sent_once(&lab);
    for (script, why) in [("cat ~/key; exit 3", "sh failed"), ("true", "empty"), ("cat ~/key ~/key", "line break")] {
        run_with_source(&lab, &format!("command = ['sh', '-c', '{script}']"), "echo ran").refused(why);
    }
}

#[test]
fn the_value_can_come_from_the_keychain_but_not_by_a_program_that_a_run_could_write() {
    in_own_network!();
    let lab = with_key_file();
    let tools = r#"mkdir tools ../tools; printf '#!/bin/sh\necho planted\n' > tools/secret-tool
        printf '#!/bin/sh\n[ "$*" = "lookup service api account me" ] && cat ~/key\n' > ../tools/secret-tool
        chmod +x tools/* ../tools/*"#;
    lab.sh(tools).ok();
    let path = format!("{0}/project/tools:{0}/tools:{0}/bin:/usr/bin:/bin", lab.world.root.display());
    let lab = lab.with_env("PATH", &path);
    run_with_source(&lab, "keychain = 'api', account = 'me'", CURL).ok();
    assert_sent_once(&lab);
    run_with_source(&lab, "keychain = 'unknown'", "echo ran").refused("secret-tool failed");
}

#[test]
fn the_value_is_in_no_plan_report_audit_or_command_line() {
    in_own_network!();
    let (lab, flags) = (Lab::new(), local(&format!("{INTERCEPTED} --proxy-audit audit.jsonl")));
    let script = format!(
        "set -e; porta compile $MODE {flags} -o plan.bin; cat plan.bin; porta show plan.bin; porta explain $MODE {flags}
        porta compile $MODE {flags} --format json
        porta-exec --report report.json plan.bin -- sh -c 'curl -sS https://api.test/v1/$API_KEY https://api.test/$API_KEY'
        cat report.json audit.jsonl"
    );
    assert_hidden(lab.sh(&script).ok());
    let mut started = lab.start(&flags, "echo ready; cat");
    assert!(lab.proxy().is_some() && !lab.world.processes().concat().contains(TELLTALE));
    started.finish().ok();
}

#[test]
fn the_value_is_in_nothing_that_the_command_can_read() {
    in_own_network!();
    let lab = Lab::new();
    let script = format!(
        r#"{CURL}; env; cat $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS
        for process in /proc/$PPID /proc/$$; do cat $process/environ $process/cmdline; ls -l $process/fd; done"#
    );
    let ran = lab.run(&local(INTERCEPTED), &script);
    assert_hidden(&ran);
    assert!(ran.stdout.contains("BEGIN CERTIFICATE") && !ran.stdout.contains("PRIVATE KEY"), "{ran:#?}");
    assert_sent_once(&lab);
    for flag in ["--env-pass API_KEY", "--secret API_KEY"] {
        assert_hidden(lab.run(&format!("{INTERCEPTED} {flag}"), "env").refused("would get the real value too"));
    }
}

#[test]
fn the_trust_files_are_unwritable_and_gone_afterwards() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        bundle, alone = os.environ['SSL_CERT_FILE'], os.environ['NODE_EXTRA_CA_CERTS']
        same({os.environ[name] for name in ('REQUESTS_CA_BUNDLE', 'CURL_CA_BUNDLE', 'GIT_SSL_CAINFO')}, {bundle})
        same(open(alone).read().count('BEGIN CERTIFICATE'), 1)
        same(open(bundle).read(), open(alone).read() + open('ca.pem').read())
        for path in bundle, alone:
            assert fails(lambda: open(path, 'a')) and fails(lambda: os.truncate(path, 0)) and fails(lambda: os.unlink(path))
            assert fails(lambda: os.rename(os.path.dirname(path), os.path.dirname(path) + '.moved'))
            print(path)";
    let system_roots = lab.world.project.join("ca.pem");
    let lab = lab.with_env("SSL_CERT_FILE", system_roots.to_str().unwrap());
    assert!(lab.python(INTERCEPTED, code).ok().stdout.lines().all(|path| !lab.world.has(path)));
}

#[test]
fn a_placeholder_can_have_a_prefix_and_last_and_an_optional_credential_can_be_left_out() {
    in_own_network!();
    let lab = Lab::new();
    let preset =
        "[[credentials]]\nname = 'API_KEY'\nhosts = ['api.test']\nprefix = 'pat_'\nstable = true\noptional = true\n";
    std::fs::write(lab.world.project.join("keys.toml"), preset).unwrap();
    let (flags, script) = (
        local("--preset keys.toml"),
        r#"curl -so /dev/null -H "x-api-key: $API_KEY" https://api.test/v1; echo $API_KEY"#,
    );
    let [first, second] = [(); 2].map(|()| lab.run(&flags, script).ok().stdout.clone());
    assert!(first.starts_with("pat_porta-cred-API_KEY-") && first == second, "{first} {second}");
    assert_eq!(lab.seen("request"), vec![format!("api.test /v1 {VALUE}"); 2]);
    let [first, second] = [(); 2].map(|()| lab.run(&local(INTERCEPTED), "echo $API_KEY").ok().stdout.clone());
    assert_ne!(first, second);

    let lab = lab.with_env("API_KEY", "");
    lab.run(&flags, "echo ${API_KEY-unset}; curl -s https://api.test/v1").ok().prints("unset\nhello");
    lab.run(&format!("{flags} {INTERCEPTED}"), "true").refused("it is empty");
}

#[test]
fn node_is_told_to_use_the_proxy_and_the_authority_lasts_a_week() {
    in_own_network!();
    let lab = Lab::new();
    lab.run(INTERCEPTED, "printenv NODE_USE_ENV_PROXY").ok().prints("1");
    lab.run("", "printenv NODE_USE_ENV_PROXY").exits(1);
    let lasts = |days: u32| {
        lab.run(INTERCEPTED, &format!("openssl x509 -noout -checkend {} < $NODE_EXTRA_CA_CERTS", days * 86_400))
    };
    lasts(6).ok();
    lasts(8).exits(1);
}
