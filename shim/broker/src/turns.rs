//! Which processor a caller wakes on. It sleeps while we work, so passing one processor back and forth halves a round
//! trip. But with several callers that would gather them all on ours, and leave the others idle.

use std::ffi::c_int;
use std::os::fd::OwnedFd;

use crate::sys;

/// After this many calls in a row, a thread is taken to be the only caller.
const ALONE_AFTER: u32 = 64;

pub struct Turns<'a> {
    listener: &'a OwnedFd,
    thread: c_int,
    in_a_row: u32,
}

impl<'a> Turns<'a> {
    pub fn new(listener: &'a OwnedFd) -> Self {
        sys::wake_on_same_processor(listener, true);
        Self { listener, thread: 0, in_a_row: 0 }
    }

    pub fn wake(&mut self, thread: c_int, reply: impl FnOnce()) {
        self.in_a_row = if thread == self.thread { self.in_a_row.saturating_add(1) } else { 0 };
        self.thread = thread;
        if self.in_a_row >= ALONE_AFTER {
            return reply();
        }
        sys::wake_on_same_processor(self.listener, false);
        reply();
        sys::wake_on_same_processor(self.listener, true);
    }
}
