//! A sandboxed process that answers many calls at once, and the server's end of its pipes. Each message is a
//! big-endian length and then postcard.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::codec::LengthDelimitedCodec;

use crate::Outcome;
use crate::sandbox::Launch;

const MAX_FRAME_BYTES: usize = 64 << 20;
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

pub type Answer = Result<String, String>;

#[derive(Serialize, Deserialize)]
enum Request {
    Call(u64, String),
    Cancel(u64),
}

fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_allocvec(message).unwrap_or_default();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// Inside the sandbox, until stdin ends. A cancelled call's future is dropped.
pub fn answer<F: Future<Output = Answer> + Send + 'static>(runtime: Runtime, handle: impl Fn(String) -> F) -> Outcome {
    porta_exec::set_ignored(libc::SIGPIPE, true);
    let mut running = HashMap::<u64, JoinHandle<()>>::new();
    while let Some(request) = next_request(&mut io::stdin()) {
        running.retain(|_, task| !task.is_finished());
        match request {
            Request::Call(id, input) => {
                let answer = handle(input);
                let task = runtime.spawn(async move {
                    let reply = frame(&(id, answer.await));
                    let mut stdout = io::stdout().lock();
                    let _ = stdout.write_all(&reply).and_then(|()| stdout.flush());
                });
                running.insert(id, task);
            }
            Request::Cancel(id) => running.remove(&id).into_iter().for_each(|task| task.abort()),
        }
    }
    runtime.shutdown_background();
    Ok(0)
}

fn next_request(input: &mut impl Read) -> Option<Request> {
    let mut length = [0; 4];
    input.read_exact(&mut length).ok()?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    input.read_exact(&mut body).ok()?;
    postcard::from_bytes(&body).ok()
}

type Requests = mpsc::UnboundedSender<(Request, Option<oneshot::Sender<Answer>>)>;

/// The process is started by the first call, and again by the first after it has died.
pub struct Worker {
    launch: Box<dyn Fn() -> Result<Launch, String> + Send + Sync>,
    process: Mutex<Option<(Requests, JoinHandle<Option<()>>)>>,
    calls: AtomicU64,
}

struct CancelOnDrop(Option<(u64, Requests)>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some((id, requests)) = &self.0 {
            let _ = requests.send((Request::Cancel(*id), None));
        }
    }
}

impl Worker {
    pub fn new(launch: impl Fn() -> Result<Launch, String> + Send + Sync + 'static) -> Self {
        Self { launch: Box::new(launch), process: Mutex::default(), calls: AtomicU64::default() }
    }

    pub async fn call(&self, input: String) -> Answer {
        let (id, requests) = (self.calls.fetch_add(1, Ordering::Relaxed), self.requests()?);
        let (reply, answer) = oneshot::channel();
        let _ = requests.send((Request::Call(id, input), Some(reply)));
        let mut unfinished = CancelOnDrop(Some((id, requests)));
        let answer = answer.await;
        unfinished.0 = None;
        answer.unwrap_or_else(|_| Err("the sandboxed process ended before it answered".into()))
    }

    fn requests(&self) -> Result<Requests, String> {
        let mut current = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((requests, _)) = current.as_ref().filter(|(requests, _)| !requests.is_closed()) {
            return Ok(requests.clone());
        }
        let mut launch = (self.launch)()?;
        launch.command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (requests, queue) = mpsc::unbounded_channel();
        *current = Some((requests.clone(), tokio::spawn(relay(launch.spawn()?, queue))));
        Ok(requests)
    }

    /// Lets the process end by itself, so that what its sandbox has to say comes before the server's exit.
    pub async fn finish(&self) {
        let process = self.process.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(relay) = process.map(|(_, relay)| relay) {
            let _ = tokio::time::timeout(TIME_TO_FINISH, relay).await;
        }
    }
}

/// Ends, and kills the process, at the first thing that it says wrongly.
async fn relay(
    mut child: Child,
    mut queue: mpsc::UnboundedReceiver<(Request, Option<oneshot::Sender<Answer>>)>,
) -> Option<()> {
    let mut stdin = child.stdin.take()?;
    let mut answers = LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_read(child.stdout.take()?);
    let mut waiting = HashMap::new();
    loop {
        tokio::select! {
            queued = queue.recv() => {
                let Some((request, reply)) = queued else {
                    drop((stdin, answers));
                    return child.wait().await.ok().map(drop);
                };
                match request {
                    Request::Call(id, _) => waiting.insert(id, reply?),
                    Request::Cancel(id) => waiting.remove(&id),
                };
                stdin.write_all(&frame(&request)).await.ok()?;
            }
            received = answers.next() => {
                let (id, answer): (u64, Answer) = postcard::from_bytes(&received?.ok()?).ok()?;
                let _ = waiting.remove(&id).map(|reply| reply.send(answer));
            }
        }
    }
}
