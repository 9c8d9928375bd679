//! What only Linux has.

mod routes;
mod splice;

pub use routes::routed_here;
pub use splice::pump;
