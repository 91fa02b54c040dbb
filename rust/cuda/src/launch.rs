//! One kernel launch, fully planned.

use crate::arguments::{Record, Word};
use crate::{Error, Program};

/// It holds no address, so it can be kept for later calls of the same shapes.
#[derive(Debug)]
pub struct Launch {
    /// What has the kernel.
    pub program: Program,
    pub(crate) kernel: String,
    pub(crate) grid: (u32, u32, u32),
    pub(crate) block: (u32, u32, u32),
    /// The kernel's one argument. It may take only the first field.
    pub(crate) arguments: Vec<Word>,
}

impl Launch {
    /// The program can include the arguments' declaration as `generated/arguments.cuh`.
    pub(crate) fn new(
        mut program: Program,
        kernel: &str,
        grid: [usize; 2],
        block: [usize; 3],
        arguments: Record,
    ) -> Result<Self, Error> {
        if i32::try_from(grid[0]).is_err() {
            return Err(Error::TooLarge(grid[0]));
        }
        let [grid, block] =
            [[grid[0], grid[1], 1], block].map(|sizes| sizes.map(|n| n as u32).into());
        program.generated.push(("generated/arguments.cuh", arguments.header().into()));
        Ok(Self { program, kernel: kernel.into(), grid, block, arguments: arguments.words })
    }
}
