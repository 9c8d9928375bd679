//! `porta schema`: a JSON Schema for porta.toml, from the compiler's table of keys.

use porta_plan::{ProtectMode, ReadPolicy, System};
use porta_policy::source::{KEYS, Key, Shape};
use serde_json::{Value, json};

use crate::{Outcome, output};

pub fn schema() -> Outcome {
    let table = || json!({ "type": "object", "additionalProperties": false, "properties": {} });
    let mut schema = table();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "porta.toml".into();
    for (key, dotted) in KEYS.iter().filter_map(|key| Some((key, key.in_project?))) {
        let slot = dotted.split('.').fold(&mut schema, |outer, name| {
            if outer.is_null() {
                *outer = table();
            }
            &mut outer["properties"][name]
        });
        *slot = of_key(key);
        if !key.help.is_empty() {
            slot["description"] = key.help.into();
        }
    }
    output::print_json(serde_json::to_string_pretty(&schema))
}

fn of_key(key: &Key) -> Value {
    let text = json!({ "type": "string" });
    let switch = json!({ "type": "boolean" });
    let many = |one: &Value| json!({ "anyOf": [one, { "type": "array", "items": one }] });
    let object = |properties: Value, required: &[&str]| json!({ "type": "object", "additionalProperties": false, "properties": properties, "required": required });
    let one = match key.in_project.unwrap_or_default() {
        "sandbox.read-policy" => json!({ "enum": ReadPolicy::ALL.map(ReadPolicy::name) }),
        "sandbox.protect-mode" => json!({ "enum": ProtectMode::ALL.map(ProtectMode::name) }),
        "plan.targets" => json!({ "enum": System::ALL.map(System::name) }),
        "runtime.type" | "sandbox.profile" | "sandbox.restart" => {
            json!({ "enum": Vec::from_iter(key.value_name.split('|')) })
        }
        _ if key.takes_numbers() => json!({ "type": ["integer", "string"], "minimum": 0 }),
        _ if key.holds_secrets() => {
            json!({ "anyOf": [text, object(json!({ "from-env": { "const": true } }), &["from-env"])] })
        }
        _ => text.clone(),
    };
    match key.shape {
        Shape::Switch => switch,
        Shape::One => one,
        Shape::Many | Shape::Commas => many(&one),
        Shape::Table => json!({ "type": "object", "additionalProperties": one }),
        Shape::Credentials => {
            let from = object(
                json!({ "env": text, "file": text, "command": many(&text), "keychain": text, "account": text }),
                &[],
            );
            json!({ "type": "array", "items": object(json!({ "name": text, "hosts": many(&text), "from": from, "optional": switch, "stable": switch, "prefix": text }), &["name", "hosts"]) })
        }
    }
}
