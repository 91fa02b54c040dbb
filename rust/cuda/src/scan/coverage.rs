//! placeholder
use crate::Program;
/// x
pub fn covering_programs() -> Vec<Program> {
    Vec::new()
}
