//! Plans `kernels/common/fill.cu`.

use jax_ext_core::Tables;

use crate::arguments::Record;
use crate::{Address, Error, Launch, Program};

const THREADS: usize = 256;
const WORDS_PER_THREAD: usize = 8;

/// Sets all these bytes to `byte`.
pub fn fill(start: Address, bytes: usize, byte: u8) -> Result<Launch, Error> {
    let is_aligned = (start.alignment() | bytes).is_multiple_of(size_of::<u32>());
    let (word, words) = if is_aligned { ("unsigned", bytes / 4) } else { ("u8", bytes) };
    let arguments = Record::new("Arguments")
        .pointer(word, "start", start)
        .number("words", words)
        .number("value", u32::from_ne_bytes([byte; 4]) as usize);
    let (program, blocks) =
        (Program::new("common/fill.cu", Vec::new()), words.div_ceil(THREADS * WORDS_PER_THREAD));
    Launch::new(program, "fill", [blocks, 1], [THREADS, 1, 1], arguments)
}

/// Clears the tables that a pass writes, and then makes its `launches`.
pub fn after_clearing(
    tables: Option<&Tables<Address, Address>>,
    launches: Vec<Launch>,
) -> Result<Vec<Launch>, Error> {
    let written = tables.into_iter().flat_map(|tables| tables.written.iter().flatten());
    let fills = written.filter(|x| x.size() != 0).map(|x| fill(x.memory, x.bytes(), 0));
    fills.chain(launches.into_iter().map(Ok)).collect()
}
