//! Stops a client that nobody is watching from going round in circles.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use crate::worker::Answer;

const WINDOW: usize = 20;
const WARN_AT: usize = 3;
const END_AT: usize = 5;

#[derive(Default)]
pub struct Guards {
    max_calls: Option<u64>,
    calls: u64,
    hasher: RandomState,
    /// A hash of each call with its result.
    recent: VecDeque<u64>,
    /// By a hash of the tool's name, since the client chooses that.
    failures: HashMap<u64, usize>,
}

pub enum Verdict {
    Fine,
    Warn(String),
    End(String),
}

impl Guards {
    pub fn new(max_calls: Option<u64>) -> Self {
        Self { max_calls, ..Self::default() }
    }

    pub fn admit(&mut self) -> Verdict {
        self.calls += 1;
        match self.max_calls {
            Some(most) if self.calls > most => Verdict::End(format!("it has made {most} calls (--max-calls)")),
            _ => Verdict::Fine,
        }
    }

    pub fn judge(&mut self, tool: &str, arguments: &Value, answer: &Answer) -> Verdict {
        let call = self.hasher.hash_one((tool, arguments, answer));
        if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(call);
        let repeats = self.recent.iter().filter(|&&recent| recent == call).count();
        let failures = self.failures.entry(self.hasher.hash_one(tool)).or_default();
        *failures = if answer.is_ok() { 0 } else { *failures + 1 };
        let what = match *failures >= repeats {
            true => format!("{tool} has failed {failures} times in a row"),
            false => format!("the same call of {tool} has had the same result {repeats} times"),
        };
        match repeats.max(*failures) {
            END_AT.. => Verdict::End(what),
            WARN_AT.. => Verdict::Warn(format!("{what}. Try something else: at {END_AT} the run is ended")),
            _ => Verdict::Fine,
        }
    }
}
