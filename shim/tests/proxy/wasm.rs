//! `porta.http` and a guest's `wasi:http`, as clients of the proxy.

use serde_json::{Value, json};

use super::{INTERCEPTED, Lab, TELLTALE, TUNNELLED, VALUE, local};
use crate::wasm::Client;

fn serve(lab: &Lab, flags: &str) -> Client {
    Client::of(lab.shell(&format!("echo started; exec porta serve $MODE {flags}")))
}

fn fetch(client: &mut Client, request: Value) -> Value {
    serde_json::from_str(&client.call("porta.http", request).unwrap()).unwrap()
}

#[test]
fn porta_http_reaches_the_allowed_hosts_alone_and_is_audited() {
    in_own_network!();
    let lab = Lab::new();
    let mut client = serve(&lab, &local("--allow-net 'api.test:*' --proxy-audit audit.jsonl"));
    for url in ["https://api.test/v1/x", "http://api.test/v1/x"] {
        let response = fetch(&mut client, json!({ "url": url, "headers": { "x-api-key": "k" } }));
        assert_eq!((&response["status"], &response["body"]), (&json!(200), &json!("hello")));
    }
    for url in ["https://other.test/", "http://other.test/", "https://api.test:8443/", "http://127.0.0.1/"] {
        client.fails("porta.http", json!({ "url": url }), "denied");
    }
    client.fails("porta.http", json!({ "url": "file:///etc/passwd" }), "must start with https://");
    assert_eq!(lab.seen("request"), ["api.test /v1/x k"; 2]);
    let audit = lab.world.read("audit.jsonl");
    assert!(audit.lines().any(|line| line.contains("other.test") && line.contains("deny")), "{audit}");
}

#[test]
fn porta_http_meets_the_address_guard() {
    in_own_network!();
    let lab = Lab::new();
    lab.replace_file("/etc/hosts", "127.0.0.1 api.test\n");
    serve(&lab, "--allow-net api.test:443 --proxy-ca ca.pem").fails(
        "porta.http",
        json!({ "url": "https://api.test/" }),
        "tunnel",
    );
    assert!(lab.seen("request").is_empty());
    assert_eq!(fetch(&mut serve(&lab, &local(TUNNELLED)), json!({ "url": "https://api.test/" }))["status"], 200);
}

#[test]
fn porta_http_sends_a_credential_that_the_client_never_sees() {
    in_own_network!();
    let lab = Lab::new();
    let request = json!({ "url": "https://api.test/v1/echo", "headers": { "x-api-key": "${API_KEY}" } });
    let response = fetch(&mut serve(&lab, &local(INTERCEPTED)), request);
    assert_eq!(lab.seen("request"), [format!("api.test /v1/echo {VALUE}")]);
    assert!(response["status"] == 200 && !response.to_string().contains(TELLTALE), "{response}");
}

#[test]
fn a_guests_requests_obey_the_plan() {
    in_own_network!();
    let lab = Lab::new();
    lab.world.add_guests();
    let get = |flags: &str| lab.sh(&format!("porta run $MODE get.wasm {flags}"));
    get("").refused("add --capability net");
    get(&local("--capability net --proxy-allow other.test")).exits(1);
    get("--capability net --no-net").exits(1);
    assert!(lab.seen("request").is_empty());
    get(&local(&format!("--capability net {TUNNELLED}"))).ok();
    get(&local(&format!("--capability net {INTERCEPTED}"))).ok();
    assert_eq!(lab.seen("request").len(), 2);
}
