//! One limit for all of a guest's memories and tables. wasmtime's own is for each memory alone.

use std::fmt;

use wasmtime::ResourceLimiter;

const PAGE_BYTES: u64 = 64 << 10;

pub struct Memory {
    pages: Option<u64>,
    used_bytes: u64,
}

#[derive(Debug)]
pub struct OverBudget(u64);

impl Memory {
    pub fn new(pages: Option<u64>) -> Self {
        Self { pages, used_bytes: 0 }
    }

    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit_bytes: usize,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used_bytes = self.used_bytes.saturating_add((desired - current).saturating_mul(unit_bytes) as u64);
        match self.pages {
            Some(pages) if self.used_bytes > pages.saturating_mul(PAGE_BYTES) => Err(OverBudget(pages).into()),
            _ => Ok(true),
        }
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }
}

impl std::error::Error for OverBudget {}

impl fmt::Display for OverBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the guest wanted more than {} pages of memory (--max-memory)", self.0)
    }
}
