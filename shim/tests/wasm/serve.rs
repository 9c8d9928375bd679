//! `porta serve`, with a module.

use nix::sys::signal::Signal;
use serde_json::json;

use super::Client;
use crate::support::{World, eventually};

#[test]
fn each_call_is_a_new_instance_with_arguments_that_fit_the_schema() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm");
    assert_eq!(client.tools(), ["echo", "big", "count", "fail", "loop", "quit", "sleep", "trap"]);
    assert_eq!(
        client.call("echo", json!({ "text": "é\n" })),
        Ok(r#"{"tool":"echo","arguments":{"text":"é\n"}}"#.into())
    );
    (0..2).for_each(|_| client.is_alive());
    client.fails("echo", json!({ "text": 1 }), "arguments/text");
    client.fails("echo", json!({}), "required");
    client.fails("_resource_read", json!({ "uri": "x" }), "-32602");
    client.server.finish().ok();
}

#[test]
fn resources_and_prompts_are_answered_by_the_guest() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm");
    assert_eq!(client.ask("resources/list", json!({}))["result"]["resources"][0]["name"], "notes");
    let text = r#"{"tool":"_resource_read","arguments":{"uri":"tools://notes"}}"#;
    let contents = json!([{ "uri": "tools://notes", "mimeType": "application/json", "text": text }]);
    assert_eq!(client.ask("resources/read", json!({ "uri": "tools://notes" }))["result"]["contents"], contents);
    assert_eq!(client.ask("resources/read", json!({ "uri": "tools://other" }))["error"]["code"], -32002);
    assert_eq!(client.ask("prompts/list", json!({}))["result"]["prompts"][0]["name"], "greet");
    let greeting = client.ask("prompts/get", json!({ "name": "greet", "arguments": { "who": "you" } }));
    assert!(greeting["result"]["messages"][0]["content"]["text"].as_str().unwrap().contains(r#""who":"you""#));
    assert_eq!(client.ask("prompts/get", json!({ "name": "greet" }))["error"]["code"], -32602);
}

#[test]
fn a_guest_that_fails_is_an_error_and_the_server_lives_on() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm --step-limit 1000000");
    assert_eq!(client.call("fail", json!({})), Err("no".into()));
    for (tool, reason) in [("trap", "trapped"), ("quit", "exited with 3"), ("loop", "--step-limit")] {
        client.fails(tool, json!({}), reason);
        client.is_alive();
    }
}

#[test]
fn a_guest_that_writes_without_end_is_stopped() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm");
    client.fails("big", json!({}), "over 16 MiB");
    client.is_alive();
}

#[test]
fn what_the_user_creates_while_it_serves_is_left_alone() {
    let world = World::with_guests();
    for flags in ["--profile full", "--capability exec --allow-exec ls --protect-mode mounts"] {
        let mut client = Client::of(world.shell(&format!("echo started; exec porta serve tools.wasm -v . {flags}")));
        client.is_alive();
        world.sh("echo mine > .envrc").ok();
        assert_eq!(client.server.finish().ok().stderr, "");
        eventually("its processes end", || world.processes().is_empty());
        world.sh("cat .envrc && rm .envrc").prints("mine");
    }
}

#[test]
fn a_bad_line_is_an_error_and_the_server_lives_on() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm");
    let padded =
        |bytes| format!(r#"{{"jsonrpc":"2.0","method":"ping","params":{{"a":"{}"}},"id":"big"}}"#, "a".repeat(bytes));
    let (large, endless) = (padded(17 << 20), padded(65 << 20));
    let lines: [(&[u8], _, _); 6] = [
        (b"{", -32700, json!(null)),
        (b"\xff", -32700, json!(null)),
        (b"[1]", -32600, json!(null)),
        (br#"{"id":"x"}"#, -32600, json!("x")),
        (large.as_bytes(), -32600, json!("big")),
        (endless.as_bytes(), -32600, json!(null)),
    ];
    for (line, code, id) in lines {
        client.write(line);
        let reply = client.receive();
        assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id));
        client.is_alive();
    }
    client.write(b"\r\n {\"jsonrpc\":\"2.0\",\"method\":\"ping\",\"id\":0}\r");
    assert_eq!(client.receive()["result"], json!({}));
}

#[test]
fn calls_run_side_by_side_and_can_be_cancelled() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm");
    // More than may run at once, so the later rounds need the earlier ones to have ended.
    for _ in 0..3 {
        let tools = ["sleep"; 36].into_iter().chain(["loop"; 4]);
        let stuck: Vec<_> = tools.map(|tool| client.send("tools/call", json!({ "name": tool }))).collect();
        client.is_alive();
        stuck.into_iter().for_each(|id| client.notify("cancelled", json!({ "requestId": id })));
    }
    client.server.finish().ok().prints("");
    eventually("its processes end", || world.processes().is_empty());
}

#[test]
fn the_tool_timeout_ends_a_call_that_computes_and_one_that_is_blocked() {
    let world = World::with_guests();
    for flag in ["--tool-timeout", "--timeout"] {
        let mut client = world.serve(&format!("tools.wasm {flag} 2"));
        ["loop", "sleep"].into_iter().for_each(|tool| client.fails(tool, json!({}), &format!("2 seconds ({flag})")));
        client.is_alive();
    }
}

#[test]
fn what_was_asked_before_the_input_ended_is_answered() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm --tool-timeout 1");
    client.send("tools/call", json!({ "name": "sleep" }));
    assert!(client.server.finish().ok().stdout.contains("--tool-timeout"));
}

#[test]
fn the_guests_process_is_started_again_and_ends_with_the_server() {
    let world = World::with_guests();
    let mut client = world.serve("tools.wasm");
    let children = format!("/proc/{0}/task/{0}/children", client.server.child.id());
    client.send("tools/call", json!({ "name": "sleep" }));
    client.is_alive();
    world.sh(&format!("kill -KILL $(cat {children})")).ok();
    assert_eq!(client.receive()["result"]["isError"], true);
    client.is_alive();
    client.server.signal(Signal::SIGKILL, false);
    eventually("its processes end", || world.processes().is_empty());
}

#[test]
fn a_faulty_manifest_refuses_the_server() {
    let world = World::with_guests();
    let serve =
        |tools: &str| world.sh(&format!(r#"echo '{{"tools": [{tools}]}}' > cat.manifest.json; porta serve cat.wasm"#));
    serve(r#"{"name": "a"}"#).ok();
    serve(r#"{"name": "a"}, {"name": "a"}"#).refused("two tools named a");
    serve(r#"{"name": "porta.exec"}"#).refused("is reserved");
    serve(r#"{"name": "a", "inputSchema": {"type": "nothing"}}"#).refused("the schema of a is faulty");
    world.sh("echo {} > schema.json").ok();
    let file =
        format!(r#"{{"name": "a", "inputSchema": {{"$ref": "file://{}/schema.json"}}}}"#, world.project.display());
    serve(&file).refused("the schema of a is faulty");
}

#[test]
fn the_guards_warn_at_the_third_identical_call_and_end_the_run_at_the_fifth() {
    let world = World::with_guests();
    let mut unguarded = world.serve("tools.wasm");
    (0..70).for_each(|_| assert_eq!(unguarded.call("count", json!({})), Ok("1".into())));

    let mut client = world.serve("tools.wasm --guards");
    let mut repeat = |others: usize| {
        (0..others).for_each(|_| client.is_alive());
        client.call("count", json!({})).unwrap()
    };
    // The first has left the window of 20 by the third.
    assert_eq!([repeat(0), repeat(9), repeat(9)], ["1"; 3]);
    assert!(repeat(0).contains("3 times") && repeat(0).contains("4 times"));
    assert!(repeat(0).contains("the run is ended"));
    let _open = client.server.child.stdin.take();
    client.server.finish().exits(1).says("the same result 5 times");
}

#[test]
fn the_guards_count_failures_in_a_row_and_calls() {
    let world = World::with_guests().with("porta init wasm tools.wasm; echo '[guards]' >> porta.toml");
    let mut client = world.serve("porta.toml");
    let mut echo = |text: serde_json::Value| client.call("echo", json!({ "text": text })).unwrap_or_else(|error| error);
    let remarks = [json!(1), json!(2), json!("good"), json!(3), json!(4), json!(5), json!(6)]
        .map(|text| echo(text).contains("in a row"));
    assert_eq!(remarks, [false, false, false, false, false, true, true]);
    assert!(echo(json!(7)).contains("the run is ended"));
    client.server.finish().exits(1);

    for (words, calls) in [("porta.toml", 60), ("tools.wasm --max-calls 2", 2)] {
        let mut client = world.serve(words);
        (0..calls).for_each(|_| client.is_alive());
        client.fails("count", json!({}), "(--max-calls)");
        client.server.finish().exits(1);
    }
}
