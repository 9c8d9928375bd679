//! `porta.http`: one request, made from a sandbox whose only way out is the proxy.

use porta_exec::Context;
use porta_plan::wasm::{Capability, Wasm};
use porta_plan::{Endpoint, Host, Proxy};
use reqwest::Url;
use serde_json::{Value, json};

use crate::sandbox::{FETCH, Sandbox};
use crate::worker::{Answer, Worker};

pub const NAME: &str = "porta.http";

pub struct Http {
    proxy: Proxy,
    pub client: Worker,
}

impl Http {
    /// `None` if it is not granted. An open network names no host, and so allows it none.
    pub fn new(sandbox: &Sandbox, rules: &Wasm) -> Option<Self> {
        let (proxy, mut sandbox) = (sandbox.plan.policy.network.proxy()?.clone(), sandbox.clone());
        sandbox.plan.policy.limits.remove(&porta_plan::Limit::MaxCpu);
        let is_granted = rules.has(Capability::Net) && !(proxy.allow.is_empty() && proxy.host_ports.is_empty());
        let credentials: Vec<_> = proxy.credentials.keys().map(Into::into).collect();
        let client = Worker::new(move || sandbox.clone().own_copy(FETCH, None, &credentials));
        is_granted.then_some(Self { proxy, client })
    }

    pub fn tool(&self) -> Value {
        let credentials =
            self.proxy.credentials.keys().map(|name| format!(" In a header, ${{{name}}} is that credential."));
        let description =
            "Make an HTTP request to an allowed host, and get its status, headers and body. Follows no redirect.";
        let text = json!({ "type": "string" });
        json!({
            "name": NAME,
            "description": description.to_owned() + &credentials.collect::<String>(),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "method": text,
                    "url": text,
                    "headers": { "type": "object", "additionalProperties": text },
                    "body": text,
                },
                "required": ["url"],
                "additionalProperties": false,
            },
        })
    }

    pub async fn call(&self, arguments: &Value) -> Answer {
        let url = Url::parse(arguments["url"].as_str().unwrap_or_default()).context(|| "this is not a URL")?;
        let place =
            url.host_str().zip(url.port_or_known_default()).filter(|_| matches!(url.scheme(), "http" | "https"));
        let (host, port) = place.ok_or("the URL must start with https:// or http://")?;
        let to = Endpoint { host: Host::parse(host).context(|| "this is not a host")?, port };
        // The proxy decides, and records it. This only says why in better words.
        let answer = self.client.call(arguments.to_string()).await;
        let is_allowed = match to.host.is_localhost() {
            true => self.proxy.host_ports.contains(&port),
            false => self.proxy.decide(&to).is_ok(),
        };
        if is_allowed { answer } else { Err(format!("denied: no rule lets the server reach {to}")) }
    }
}
