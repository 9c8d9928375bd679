//! Calls that may wait: opening a pipe, and connecting. The kernel holds signals back from a caller whose call we have
//! taken, so we look for them ourselves, and give up when the caller would have.

use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::pthread::pthread_kill;
use nix::sys::signal::{SigSet, Signal};

use crate::caller::Caller;
use crate::{Answer, sys};

const LOOK_EVERY: Duration = Duration::from_millis(10);
const INTERRUPT: Signal = Signal::SIGURG;

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> nix::Result<thread::JoinHandle<T>> {
    thread::Builder::new().stack_size(128 << 10).spawn(work).map_err(|_| Errno::EAGAIN)
}

/// `None` if the caller has a signal to take first.
pub fn run(caller: &Caller, work: Box<dyn FnOnce() -> Answer + Send>) -> Option<Answer> {
    let (finished, answer) = mpsc::channel();
    let worker = spawn(move || {
        let interruptible = sys::interrupt_with(INTERRUPT).and_then(|()| SigSet::from(INTERRUPT).thread_unblock());
        finished.send(interruptible.and_then(|()| work())).is_ok()
    });
    let Ok(worker) = worker else { return Some(Err(Errno::EAGAIN)) };
    loop {
        match answer.recv_timeout(LOOK_EVERY) {
            Ok(Err(Errno::EINTR)) if caller.has_signal() => return None,
            Ok(answer) => return Some(answer),
            Err(RecvTimeoutError::Disconnected) => return Some(Err(Errno::EIO)),
            Err(RecvTimeoutError::Timeout) if caller.is_still_waiting().is_err() || caller.has_signal() => {
                let _ = pthread_kill(worker.as_pthread_t(), INTERRUPT);
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}
