//! XLA's typed-FFI call frame behind a safe API.
//!
//! Implement [`Handler`] and register its [`entry_point`] with XLA. The entry point answers XLA's
//! metadata query, decodes the frame into a [`Call`], and turns errors and panics into XLA errors.

mod attributes;
mod buffer;
mod call;
mod handler;
mod sys;
mod thread_pool;

pub use attributes::Attributes;
pub use buffer::{Buffer, ElementType};
pub use call::{Call, Context, Stage};
pub use handler::{Handler, entry_point};
pub use thread_pool::ThreadPool;

/// Why a call failed. XLA raises it in the caller's language.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller passed something that the handler cannot accept.
    #[error("{0}")]
    InvalidArgument(String),
    /// The call was well formed, but could not be carried out.
    #[error("{0}")]
    Internal(String),
}
