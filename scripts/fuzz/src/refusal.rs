//! Stands in for the proxy's, which its private modules name.

#[derive(Debug)]
pub struct Refusal;

impl Refusal {
    pub fn by_policy(_reason: impl Into<String>) -> Self {
        Self
    }

    pub fn malformed(_reason: impl Into<String>) -> Self {
        Self
    }
}
