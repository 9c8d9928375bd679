//! WASM guests, built here from their text.

mod budgets;
mod capabilities;
mod exec;
mod plans;
mod seal;
mod serve;

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Started, World};

const FIXTURES: [(&str, &str); 5] = [
    ("cat", include_str!("cat.wat")),
    ("files", include_str!("files.wat")),
    ("get", include_str!("get.wat")),
    ("strings", include_str!("strings.wat")),
    ("tools", include_str!("tools.wat")),
];

impl World {
    /// Writes NAME.wasm in the project.
    pub fn add_guest(&self, name: &str, text: &str) {
        fs::write(self.project.join(format!("{name}.wasm")), wat::parse_str(text).unwrap()).unwrap();
    }

    pub fn add_guests(&self) {
        FIXTURES.iter().for_each(|(name, text)| self.add_guest(name, text));
        fs::write(self.project.join("tools.manifest.json"), include_str!("tools.manifest.json")).unwrap();
    }

    fn with_guests() -> Self {
        let world = Self::new();
        world.add_guests();
        world
    }

    fn serve(&self, words: &str) -> Client {
        Client::of(self.shell(&format!("echo started; exec porta serve $MODE {words}")))
    }
}

/// A component whose `run` calls `get-random-u64` and returns `result`, where 0 is success.
fn random_component(version: &str, result: u8) -> String {
    let kind = if version.starts_with("0.3") { "async" } else { "" };
    format!(
        r#"(component
            (import "wasi:random/random@{version}" (instance $random (export "get-random-u64" (func (result u64)))))
            (core func $get (canon lower (func $random "get-random-u64")))
            (core module $main
                (import "" "get" (func $get (result i64)))
                (memory 3)
                (func (export "run") (result i32) (drop (call $get)) (i32.const {result})))
            (core instance $main (instantiate $main (with "" (instance (export "get" (func $get))))))
            (func $run {kind} (result (result)) (canon lift (core func $main "run")))
            (instance $command (export "run" (func $run)))
            (export "wasi:cli/run@{version}" (instance $command)))"#
    )
}

pub struct Client {
    server: Started,
    last_id: u64,
}

impl Client {
    /// `command` prints a line, and then becomes the server.
    pub fn of(mut command: Command) -> Self {
        let mut client = Self { server: Started::of(&mut command), last_id: 0 };
        let about = json!({ "name": "test", "version": "0" });
        let hello = json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": about });
        assert_eq!(client.ask("initialize", hello)["result"]["protocolVersion"], "2025-03-26");
        client.notify("initialized", json!({}));
        client
    }

    fn write(&mut self, line: &[u8]) {
        let _ = self.server.child.stdin.as_ref().unwrap().write_all(&[line, b"\n"].concat());
    }

    fn notify(&mut self, what: &str, params: Value) {
        let message = json!({ "jsonrpc": "2.0", "method": format!("notifications/{what}"), "params": params });
        self.write(message.to_string().as_bytes());
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let message = json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        self.write(message.to_string().as_bytes());
        self.last_id
    }

    fn receive(&mut self) -> Value {
        let line = self.server.line();
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line:?} from {:#?}", self.server.finish()))
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let reply = self.receive();
        assert_eq!(reply["id"], id, "{reply}");
        reply
    }

    /// The result's texts, a line each.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let reply = self.ask("tools/call", json!({ "name": tool, "arguments": arguments }));
        let content = reply["result"]["content"].as_array().ok_or_else(|| reply["error"].to_string())?;
        let text = Vec::from_iter(content.iter().map(|part| part["text"].as_str().unwrap())).join("\n");
        if reply["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }

    #[track_caller]
    pub fn fails(&mut self, tool: &str, arguments: Value, reason: &str) {
        let result = self.call(tool, arguments);
        assert!(result.as_ref().is_err_and(|error| error.contains(reason)), "expected {reason:?} in {result:?}");
    }

    pub fn tools(&mut self) -> Vec<String> {
        let reply = self.ask("tools/list", json!({}));
        reply["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    fn is_alive(&mut self) {
        assert_eq!(self.call("count", json!({ "call": self.last_id })), Ok("1".into()));
    }
}
