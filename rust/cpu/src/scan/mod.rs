//! Runs a cell program on a vector interpreter.
//!
//! Each instruction goes over all lanes of a strip, in registers that stay in the L1 cache. That
//! spreads the cost of choosing it over hundreds of elements, so no compiler is needed.

mod backward;
mod floats;
mod forward;
mod integers;
mod machine;
mod ports;
mod register;
mod tape;

pub use backward::scan_backward;
pub use forward::scan_forward;
