//! What the kernels of a pass are compiled for, and the arguments that they all take.

use jax_ext_core::selective::Selective;
use jax_ext_core::{Array, Tables};

use super::chunks::{Chunks, resident_blocks};
use crate::arguments::Record;
use crate::layout::Layout;
use crate::program::{bit, cuda_type};
use crate::{Address, Error, Launch, Pass, Program, WARP_SIZE};

const WARPS: usize = 4;
/// The arrays whose time axis holds steps. The others hold states there, in a fixed order.
const STEPPED: [&str; 12] = [
    "x", "delta", "z", "b", "c", "flags", "entries", "output", "d_output", "d_x", "d_delta", "d_z",
];

type Entry<'a> = (&'static str, Option<&'a Array<Address>>);

/// All of a call's arrays.
pub struct Arrays<'a> {
    /// By the names that the kernels know.
    direct: Vec<Entry<'a>>,
    /// Gradients of which blocks write shares.
    pub summed: Vec<&'a Array<Address>>,
    entry_count: Option<usize>,
}

impl<'a> Arrays<'a> {
    pub fn of(
        scan: &'a Selective<Address>,
        tables: Option<&'a Tables<Address, Address>>,
        own: &[Entry<'a>],
    ) -> Self {
        let mut direct = vec![
            ("x", Some(&scan.x)),
            ("delta", Some(&scan.delta)),
            ("z", scan.z.as_ref()),
            ("a", Some(&scan.a)),
            ("b", Some(&scan.b)),
            ("c", Some(&scan.c)),
            ("d", scan.d.as_ref()),
            ("delta_bias", scan.delta_bias.as_ref()),
            ("flags", scan.flags.as_ref()),
            ("initial_carry", scan.initial_carry.as_ref()),
            ("entries", tables.map(|tables| &tables.entries)),
            ("starts", tables.and_then(|tables| tables.starts[0].as_ref())),
            ("d_ends", tables.and_then(|tables| tables.d_ends.first()?.as_ref())),
            ("written", tables.and_then(|tables| tables.written[0].as_ref())),
        ];
        direct.extend(own);
        Self { direct, summed: Vec::new(), entry_count: tables.map(|tables| tables.count) }
    }
}

pub struct Kernels<'a> {
    scan: &'a Selective<Address>,
    pass: Pass,
    chunks: Chunks,
    has_tables: bool,
    pub layout: Layout<'a>,
}

impl<'a> Kernels<'a> {
    pub fn new(
        scan: &'a Selective<Address>,
        pass: Pass,
        chunks: Chunks,
        arrays: &Arrays<'_>,
        d_param: Option<&Array<Address>>,
    ) -> Self {
        let all = arrays.direct.iter().filter_map(|entry| entry.1).chain(arrays.summed.clone());
        Self {
            scan,
            pass,
            chunks,
            has_tables: arrays.entry_count.is_some(),
            layout: Layout::new(&scan.frame, all, d_param),
        }
    }

    pub fn arguments(&self, arrays: &Arrays<'_>, maps: Address) -> Record {
        let frame = &self.scan.frame;
        let extents = Record::new("Arguments")
            .number("steps", frame.steps())
            .number("channels", frame.channels())
            .number("channel_blocks", self.scan.channel_blocks())
            .number("chunks", self.chunks.count)
            .number("chunk_slices", self.chunks.slices)
            .number("entry_count", arrays.entry_count.unwrap_or(0))
            .pointer("void", "maps", maps)
            .numbers("batch", self.layout.batch());
        arrays.direct.iter().fold(extents, |arguments, &(name, array)| {
            let flipped = frame.reverse && STEPPED.contains(&name);
            arguments.record(name, self.layout.operand(array, flipped))
        })
    }

    /// The pass's own, after one that summarises its chunks if there are several.
    pub fn launches(&self, arguments: Record) -> Result<Vec<Launch>, Error> {
        let blocks = self.scan.frame.rows() * self.scan.channel_blocks();
        let file = match self.pass {
            Pass::Forward => "selective/forward.cu",
            Pass::Backward => "selective/backward.cu",
        };
        let kernels = [
            ("selective/summarise.cu", "summarise", blocks * (self.chunks.count - 1)),
            (file, self.pass.name(), blocks * self.chunks.count),
        ];
        let launch = |(file, name, blocks)| {
            let (program, kernel) = (self.program(file), format!("selective_{name}"));
            Launch::new(program, &kernel, [blocks, 1], [WARP_SIZE, WARPS, 1], arguments.clone())
        };
        kernels.into_iter().filter(|kernel| kernel.2 != 0).map(launch).collect()
    }

    fn program(&self, file: &'static str) -> Program {
        let (scan, frame) = (self.scan, &self.scan.frame);
        Program::new(
            file,
            vec![
                ("DATA", cuda_type(frame.data_dtype)),
                ("STATE", cuda_type(frame.state_dtype)),
                ("STATES", scan.states().to_string()),
                ("INTERVAL", scan.interval().to_string()),
                ("WIDTH", "1".into()),
                ("WARPS", WARPS.to_string()),
                ("MIN_BLOCKS", resident_blocks(self.pass).to_string()),
                ("BACKWARD", bit(self.pass == Pass::Backward)),
                ("HAS_TABLES", bit(self.has_tables)),
                ("GATED", bit(scan.z.is_some())),
                ("SOFTPLUS", bit(scan.softplus)),
            ],
        )
    }
}
