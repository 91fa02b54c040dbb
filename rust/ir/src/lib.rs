//! A cell program is one step of a recurrence, for one element. `docs/ffi.md` has its text.
//!
//! [`Cell::compile`] parses and verifies that text, and prepares it for the back ends.

#![forbid(unsafe_code)]

mod blend;
mod cell;
mod composition;
mod cuda;
mod factoring;
mod flags;
mod fusion;
mod graph;
mod kept;
mod op;
mod parse;
mod program;
mod rounding;
pub mod samples;
mod ty;

pub use cell::{Cell, Direction, Variation};
pub use composition::Composition;
pub use flags::Mark;
pub use graph::{ByValue, Graph, Leaf, Node, Value};
pub use kept::Kept;
pub use op::Op;
pub use program::{Gradient, Program};
pub use ty::Type;

/// What is wrong with a program.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidProgram(String);

macro_rules! invalid {
    ($($message:tt)+) => { $crate::InvalidProgram(format!($($message)+)) };
}
use invalid;

/// Declares an enum whose variants have names in a program's text.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum $name { $($variant),* }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in a program's text.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }

            pub(crate) fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.name() == name)
            }
        }
    };
}
use named_enum;
