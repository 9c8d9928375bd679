//! `porta serve`: MCP on stdio. This process runs no guest code, starts no command and makes no request itself.

mod exec;
mod guards;
mod http;
mod offer;
mod transport;

use std::ffi::OsString;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use porta_exec::{Context, say};
use porta_plan::Limit;
use porta_plan::wasm::{Budget, Wasm};
use rmcp::model::*;
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::Outcome;
use crate::job::Job;
use crate::sandbox::{ANSWER, Sandbox};
use crate::worker::{Answer, Worker};
use exec::Exec;
use guards::{Guards, Verdict};
use http::Http;
use offer::{Offer, PROMPT_GET, RESOURCE_READ};

/// More wait their turn.
const MAX_CALLS_AT_ONCE: usize = 64;
const ENDED_BY_GUARD: u8 = 1;

type Reply<T> = Result<T, ErrorData>;

struct Server {
    offer: Offer,
    guest: Option<Worker>,
    exec: Option<Exec>,
    http: Option<Http>,
    /// For all but `porta.exec`, with the flag that sets it.
    timeout: Option<(u64, &'static str)>,
    turns: Semaphore,
    guards: Option<Mutex<Guards>>,
    ended: CancellationToken,
    why_ended: OnceLock<String>,
}

pub fn serve(mut sandbox: Sandbox, rules: &Wasm, guest: Option<(Job, &[OsString])>) -> Outcome {
    porta_exec::set_ignored(libc::SIGPIPE, true);
    // The workers outlive their calls, so `--timeout` is applied to each call instead.
    let overall = sandbox.plan.policy.limits.remove(&Limit::Timeout).map(|seconds| (seconds.into(), "timeout"));
    let timeout =
        |budget: Budget| overall.into_iter().chain(rules.budget(budget).map(|own| (own, budget.name()))).min();
    let (exec, http) = (Exec::new(&sandbox, rules, timeout(Budget::CommandTimeout)), Http::new(&sandbox, rules));
    let built_in = exec.iter().map(Exec::tool).chain(http.iter().map(Http::tool)).collect();
    let manifest = rules.manifest.as_ref().map(|place| sandbox.bind(place));
    let offer = Offer::read(manifest.as_deref(), guest.is_some(), built_in)?;
    let guest = guest.map(|(job, arguments)| {
        let arguments = arguments.to_vec();
        Worker::new(move || sandbox.clone().own_copy(ANSWER, Some(&job), &arguments))
    });
    let server = Arc::new(Server {
        offer,
        guest,
        exec,
        http,
        timeout: timeout(Budget::ToolTimeout),
        turns: Semaphore::new(MAX_CALLS_AT_ONCE),
        guards: rules.guards.then(|| Guards::new(rules.budget(Budget::MaxCalls)).into()),
        ended: CancellationToken::new(),
        why_ended: OnceLock::new(),
    });
    // With one thread, a process inherits only its own plan, and its parent stays for as long as the server does.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(|| "cannot start")?;
    let outcome = runtime.block_on(until_done(server));
    runtime.shutdown_background();
    outcome
}

async fn until_done(server: Arc<Server>) -> Outcome {
    if let Some(guest) = &server.guest {
        guest.call(String::new()).await.map_err(|_| "the guest cannot be started")?;
    }
    match Arc::clone(&server).serve(transport::Stdio::new(server.ended.clone())).await {
        Ok(running) => _ = running.waiting().await,
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(format!("cannot speak to the client: {error}")),
    }
    for worker in server.guest.iter().chain(server.http.iter().map(|http| &http.client)) {
        worker.finish().await;
    }
    Ok(server.why_ended.get().map(say).map_or(0, |()| ENDED_BY_GUARD))
}

impl Server {
    /// Dropping `work` ends what it started.
    async fn attend(&self, context: &RequestContext<RoleServer>, work: impl Future<Output = Answer>) -> Answer {
        let in_turn = async {
            let _turn = self.turns.acquire().await;
            work.await
        };
        tokio::select! {
            biased;
            () = self.ended.cancelled() => Err(self.why_ended.get().cloned().unwrap_or_default()),
            () = context.ct.cancelled() => Err("the call was cancelled".into()),
            answer = in_turn => answer,
        }
    }

    async fn in_time(&self, work: impl Future<Output = Answer>) -> Answer {
        let Some((seconds, flag)) = self.timeout else { return work.await };
        let late = |_| Err(format!("the call took more than {seconds} seconds (--{flag})"));
        tokio::time::timeout(Duration::from_secs(seconds), work).await.unwrap_or_else(late)
    }

    async fn ask_guest(&self, tool: &str, arguments: &Value) -> Answer {
        let guest = self.guest.as_ref().ok_or("there is no module")?;
        let input = format!(r#"{{"tool":{},"arguments":{arguments}}}"#, json!(tool));
        unwrapped(self.in_time(guest.call(input)).await?)
    }

    async fn call(&self, name: &str, arguments: &Value) -> Answer {
        self.offer.check_arguments(name, arguments)?;
        match (name, &self.exec, &self.http) {
            (exec::NAME, Some(exec), _) => exec.call(arguments).await,
            (http::NAME, _, Some(http)) => self.in_time(http.call(arguments)).await,
            _ => self.ask_guest(name, arguments).await,
        }
    }

    /// What to tell the model, if anything.
    fn consult(&self, ask: impl FnOnce(&mut Guards) -> Verdict) -> Option<String> {
        let mut guards = self.guards.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        match ask(&mut guards) {
            Verdict::Fine => None,
            Verdict::Warn(warning) => Some(format!("porta: {warning}")),
            Verdict::End(reason) => {
                let reason = self.why_ended.get_or_init(|| format!("the run is ended: {reason}"));
                self.ended.cancel();
                Some(format!("porta: {reason}"))
            }
        }
    }
}

/// `{"ok": v}` and `{"err": v}` stand for `v`.
fn unwrapped(output: String) -> Answer {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Wrapped {
        Ok(Box<serde_json::value::RawValue>),
        Err(Box<serde_json::value::RawValue>),
    }
    let text = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    match serde_json::from_str(&output) {
        Ok(Wrapped::Ok(value)) => Ok(text(value.get())),
        Ok(Wrapped::Err(value)) => Err(text(value.get())),
        Err(_) => Ok(output),
    }
}

fn failed(message: String) -> ErrorData {
    ErrorData::internal_error(message, None)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        self.offer.about.clone()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Reply<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(self.offer.tools.clone()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Reply<CallToolResponse> {
        let (name, arguments) = (&*call.name, Value::Object(call.arguments.unwrap_or_default()));
        if let Some(refusal) = self.consult(Guards::admit) {
            return Ok(CallToolResult::error(vec![ContentBlock::text(refusal)]).into());
        }
        let answer = self.attend(&context, self.call(name, &arguments)).await;
        let is_over = context.ct.is_cancelled() || self.ended.is_cancelled();
        let remark = if is_over { None } else { self.consult(|guards| guards.judge(name, &arguments, &answer)) };
        let content = |text| [text].into_iter().chain(remark).map(ContentBlock::text).collect::<Vec<_>>();
        match answer {
            Ok(text) => Ok(CallToolResult::success(content(text)).into()),
            Err(text) if self.offer.has_tool(name) => Ok(CallToolResult::error(content(text)).into()),
            Err(text) => Err(ErrorData::invalid_params(text, None)),
        }
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Reply<ListResourcesResult> {
        Ok(ListResourcesResult::with_all_items(self.offer.resources.clone()))
    }

    async fn read_resource(
        &self,
        read: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Reply<ReadResourceResponse> {
        let resource = self.offer.resources.iter().find(|resource| resource.uri == read.uri);
        let resource = resource
            .ok_or_else(|| ErrorData::resource_not_found(format!("there is no resource {}", read.uri), None))?;
        let text =
            self.attend(&context, self.ask_guest(RESOURCE_READ, &json!({ "uri": read.uri }))).await.map_err(failed)?;
        let contents =
            resource.mime_type.iter().fold(ResourceContents::text(text, read.uri), ResourceContents::with_mime_type);
        Ok(ReadResourceResult::new(vec![contents]).into())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Reply<ListPromptsResult> {
        Ok(ListPromptsResult::with_all_items(self.offer.prompts.clone()))
    }

    async fn get_prompt(
        &self,
        get: GetPromptRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Reply<GetPromptResponse> {
        let arguments = get.arguments.unwrap_or_default();
        self.offer.check_prompt(&get.name, &arguments).map_err(|error| ErrorData::invalid_params(error, None))?;
        let input = json!({ "prompt": get.name, "arguments": arguments });
        let text = self.attend(&context, self.ask_guest(PROMPT_GET, &input)).await.map_err(failed)?;
        let whole = serde_json::from_str::<GetPromptResult>(&text);
        Ok(whole.unwrap_or_else(|_| GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)])).into())
    }
}
