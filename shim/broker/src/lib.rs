//! `porta-broker`: `porta-exec` with one more thread in init, which answers the system calls that the filter hands it.
//!
//! It lets a call continue only where Landlock then decides. Otherwise it refuses, or makes the call itself, on its own
//! copy of the arguments and under a Landlock ruleset of its own. So a thread that changes an argument after the check
//! gains nothing. It lives in init because, under Yama, only an ancestor may read the command's memory.
#![cfg(target_os = "linux")]
#![deny(unsafe_code)]

mod blocking;
mod caller;
mod explain;
mod files;
mod locate;
mod signals;
mod sockets;
#[allow(unsafe_code)]
mod sys;
mod turns;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use porta_exec::brokering::Assignment;

use caller::Caller;

/// How a call is answered, if not with an error.
enum Reply {
    /// The kernel makes the call as it then stands.
    Continue,
    Done,
    Descriptor {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// It may block, so it gets a thread.
    Later(Box<dyn FnOnce() -> Answer + Send>),
}

type Answer = nix::Result<Reply>;

pub fn main() -> u8 {
    porta_exec::main_with_broker(serve)
}

/// Returns when the run's last process has gone. If it ever ends sooner, every brokered call fails.
fn serve(assignment: Assignment, listener: OwnedFd) {
    let listener = Arc::new(listener);
    let mut turns = turns::Turns::new(&listener);
    let (mut files, mut sockets) = (files::Files::new(&assignment), sockets::Sockets::new(&assignment));
    loop {
        sockets.tidy_while_idle(&*listener);
        let caller = match sys::receive(&*listener) {
            Ok(notification) => Caller::new(notification, Arc::clone(&listener)),
            // The caller was interrupted first.
            Err(Errno::ENOENT | Errno::EINTR) if !sys::has_no_callers(&*listener) => continue,
            Err(_) => return,
        };
        let answer = files.answer(&caller).or_else(|| sockets.answer(&caller)).or_else(|| signals::answer(&caller));
        let answer = answer.or_else(|| explain::namespace(&assignment, &caller));
        turns.wake(caller.thread, || reply(caller, answer.unwrap_or(Err(Errno::ENOSYS))));
    }
}

fn reply(caller: Caller, answer: Answer) {
    let (listener, id) = (&*caller.listener, caller.id);
    match answer {
        Ok(Reply::Continue) => sys::let_continue(listener, id),
        Ok(Reply::Done) => sys::respond(listener, id, Ok(0)),
        Ok(Reply::Descriptor { file, closes_on_exec }) => {
            sys::respond_with_descriptor(listener, id, file, closes_on_exec)
        }
        Ok(Reply::Later(work)) => {
            let waiting = caller.clone();
            let attend = move || match blocking::run(&waiting, work) {
                Some(answer) => reply(waiting, answer),
                None => sys::interrupt(&*waiting.listener, id),
            };
            if let Err(errno) = blocking::spawn(attend) {
                sys::respond(listener, id, Err(errno));
            }
        }
        Err(errno) => sys::respond(listener, id, Err(errno)),
    }
}

fn done<T>(result: nix::Result<T>) -> Answer {
    result.map(|_| Reply::Done)
}
