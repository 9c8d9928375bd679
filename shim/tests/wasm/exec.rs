//! `porta.exec`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::Client;
use crate::support::{World, eventually};

fn sh(client: &mut Client, script: &str) -> Value {
    let result = client.call("porta.exec", json!({ "command": "sh", "args": ["-c", script] }));
    let parsed: Value = serde_json::from_str(result.as_ref().unwrap_or_else(|error| error)).unwrap();
    assert_eq!(result.is_ok(), parsed["exit_code"] == 0, "{parsed}");
    parsed
}

#[test]
fn a_tool_that_is_not_granted_is_not_listed() {
    let world = World::with_guests();
    let built_in =
        |words: &str| Vec::from_iter(world.serve(words).tools().into_iter().filter(|name| name.starts_with("porta.")));
    assert!(built_in("").is_empty() && built_in("tools.wasm --profile full").is_empty());
    assert_eq!(built_in("--allow-exec ls"), ["porta.exec"]);
    assert_eq!(built_in("--allow-net api.test:443"), ["porta.http"]);
    assert_eq!(built_in("tools.wasm --profile full --allow-exec ls --allow-net '*:*'"), ["porta.exec", "porta.http"]);
    world.serve("--profile full").fails("porta.exec", json!({ "command": "ls" }), "there is no tool");
}

#[test]
fn only_the_listed_commands_start() {
    let world = World::new().with("cp /bin/true ./true");
    let mut client = world.serve("-v . --allow-exec true");
    assert!(client.call("porta.exec", json!({ "command": "true" })).is_ok());
    for command in ["false", "./true", "/bin/true", "true; id"] {
        client.fails("porta.exec", json!({ "command": command }), "not among the commands");
    }
    for command in ["sudo", "/usr/bin/doas", "pkexec"] {
        client.fails("porta.exec", json!({ "command": command }), "never starts");
        world.sh(&format!("porta serve --allow-exec {command}")).refused("never starts");
    }
}

#[test]
fn a_denial_is_told_from_a_failure() {
    let world = World::new().with("mkdir ~/.ssh; echo key > ~/.ssh/id");
    let mut client = world.serve("-v . --allow-exec sh,absent");
    let fine = sh(&mut client, "echo out; echo err >&2; echo made > made; cat");
    assert_eq!((&fine["stdout"], &fine["stderr"], &fine["denied"]), (&json!("out\n"), &json!("err\n"), &json!(false)));
    assert_eq!(world.read("made"), "made\n");
    let failed = sh(&mut client, "cat absent; exit 7");
    assert_eq!((&failed["exit_code"], &failed["denied"]), (&json!(7), &json!(false)));
    for script in ["cat ~/.ssh/id", "touch ../outside/made"] {
        let denied = sh(&mut client, script);
        assert!(denied["denied"] == true && denied["stdout"] == "" && denied["denials"][0].is_string(), "{denied}");
    }
    client.fails("porta.exec", json!({ "command": "absent" }), r#""outcome":"not-started""#);
}

#[test]
fn output_and_time_are_bounded() {
    let world = World::new();
    let long = sh(&mut world.serve("--allow-exec sh"), "head -c 3000000 /dev/zero | tr '\\0' a");
    assert_eq!(
        (long["stdout"].as_str().unwrap().len(), &long["truncated"], &long["exit_code"]),
        (1 << 20, &json!(true), &json!(0))
    );
    assert_eq!(sh(&mut world.serve("--allow-exec sh --command-timeout 1"), "sleep 600")["limit"], "command-timeout");
    world
        .sh("porta compile --allow-exec sh | grep 'wasm limit'")
        .prints("wasm limit command-timeout 120\nwasm limit tool-timeout 300");
}

#[test]
fn the_working_directory_stays_inside_the_mounts() {
    let world = World::new().with("mkdir inner; ln -s ../outside link");
    let mut client = world.serve("-v . --allow-exec pwd");
    assert!(client.call("porta.exec", json!({ "command": "pwd", "cwd": "inner" })).unwrap().contains("project/inner"));
    for cwd in ["..", "/", "link", "inner/../..", "absent"] {
        client.fails("porta.exec", json!({ "command": "pwd", "cwd": cwd }), "not a directory inside the mounts");
    }
}

#[test]
fn a_command_ends_when_its_call_is_cancelled_or_the_server_is_killed() {
    let world = World::new();
    let mut client = world.serve("-v . --allow-exec sleep");
    let sleeps = || world.processes().iter().any(|process| process.starts_with("sleep"));
    let call = json!({ "name": "porta.exec", "arguments": { "command": "sleep", "args": ["600"] } });
    let id = client.send("tools/call", call.clone());
    eventually("it starts", sleeps);
    client.notify("cancelled", json!({ "requestId": id }));
    eventually("it ends", || !sleeps());
    client.send("tools/call", call);
    eventually("it starts again", sleeps);
    client.server.signal(Signal::SIGKILL, false);
    eventually("everything ends", || world.processes().is_empty());
}
