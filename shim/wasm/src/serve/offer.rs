//! The tools, resources and prompts that the server lists, and the checks on their arguments.

use std::collections::HashMap;
use std::path::Path;

use jsonschema::Validator;
use porta_exec::Context;
use porta_plan::Printable;
use porta_plan::wasm::{MAX_MANIFEST_BYTES, Manifest};
use rmcp::model::{Implementation, JsonObject, Prompt, Resource, ServerCapabilities, ServerConfig, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const RESOURCE_READ: &str = "_resource_read";
pub const PROMPT_GET: &str = "_prompt_get";
const MAX_FAULTS_SHOWN: usize = 10;

pub struct Offer {
    pub about: ServerConfig,
    pub tools: Vec<Tool>,
    pub resources: Vec<Resource>,
    pub prompts: Vec<Prompt>,
    schemas: HashMap<String, Validator>,
}

impl Offer {
    /// `built_in` are tools, written as in a manifest.
    pub fn read(path: Option<&Path>, has_guest: bool, built_in: Vec<Value>) -> Result<Self, String> {
        let Some(path) = path else { return Self::of(Manifest::default(), built_in) };
        let offer = || {
            let text = porta_layout::read_text(path, MAX_MANIFEST_BYTES).map_err(|error| error.to_string())?;
            let manifest: Manifest<Value> =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?;
            if !has_guest
                && [&manifest.tools, &manifest.resources, &manifest.prompts].iter().any(|list| !list.is_empty())
            {
                return Err("it offers what only a module can answer".into());
            }
            Self::of(manifest, built_in)
        };
        offer().map_err(|error| format!("cannot use {}: {}", Printable(path), Printable(error)))
    }

    fn of(mut manifest: Manifest<Value>, built_in: Vec<Value>) -> Result<Self, String> {
        for tool in manifest.tools.iter_mut().filter_map(Value::as_object_mut) {
            tool.entry("inputSchema").or_insert(json!({ "type": "object" }));
        }
        let mut tools: Vec<Tool> = each("tool", manifest.tools)?;
        let is_reserved = |name: &str| name.starts_with("porta.") || [RESOURCE_READ, PROMPT_GET].contains(&name);
        if let Some(tool) = tools.iter().find(|tool| is_reserved(&tool.name)) {
            return Err(format!("the name {} is reserved", tool.name));
        }
        tools.extend(each("tool", built_in)?);
        let mut schemas = HashMap::new();
        for Tool { name, input_schema, .. } in &tools {
            // Built with no retriever, so a `$ref` reads no file and makes no request.
            let schema = jsonschema::validator_for(&Value::Object((**input_schema).clone()));
            if schemas.insert(name.to_string(), schema.context(|| format!("the schema of {name} is faulty"))?).is_some()
            {
                return Err(format!("there are two tools named {name}"));
            }
        }
        let capabilities = ServerCapabilities::builder().enable_tools().enable_resources().enable_prompts().build();
        let name = manifest.name.unwrap_or_else(|| "porta".into());
        let version = manifest.version.unwrap_or_else(|| env!("CARGO_PKG_VERSION").into());
        let mut about = ServerConfig::new(capabilities).with_server_info(Implementation::new(name, version));
        about.instructions = manifest.description;
        Ok(Self {
            about,
            tools,
            resources: each("resource", manifest.resources)?,
            prompts: each("prompt", manifest.prompts)?,
            schemas,
        })
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.schemas.contains_key(name)
    }

    pub fn check_arguments(&self, tool: &str, arguments: &Value) -> Result<(), String> {
        let schema = self.schemas.get(tool).ok_or_else(|| format!("there is no tool {tool}"))?;
        let faults = schema.iter_errors(arguments).take(MAX_FAULTS_SHOWN);
        let faults: String =
            faults.map(|fault| format!("\narguments{}: {}", fault.instance_path(), fault.masked())).collect();
        if faults.is_empty() { Ok(()) } else { Err(format!("the arguments do not fit the schema of {tool}:{faults}")) }
    }

    pub fn check_prompt(&self, name: &str, arguments: &JsonObject) -> Result<(), String> {
        let prompt = self.prompts.iter().find(|prompt| prompt.name == name);
        let mut wanted = prompt.ok_or_else(|| format!("there is no prompt {name}"))?.arguments.iter().flatten();
        let missing =
            wanted.find(|argument| argument.required == Some(true) && !arguments.contains_key(&argument.name));
        missing.map_or(Ok(()), |missing| Err(format!("the prompt {name} needs the argument {}", missing.name)))
    }
}

fn each<T: DeserializeOwned>(what: &str, values: Vec<Value>) -> Result<Vec<T>, String> {
    (1..)
        .zip(values)
        .map(|(number, value)| serde_json::from_value(value).context(|| format!("{what} {number}")))
        .collect()
}
