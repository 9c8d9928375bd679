//! What the targets share. They are examples, since `cargo install --git` refuses a second package with programs.

pub mod corpus;
pub mod project;
pub mod refusal;
