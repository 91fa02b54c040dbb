//! Compiles several kernels at once. XLA asks for them one by one, but names them all beforehand.

use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::{Error, Platform, Program};

/// A compilation takes a core, and a few hundred MB.
const MAX_THREADS: usize = 8;
/// A program that is compiled and never run would otherwise be expected for ever.
const MAX_EXPECTED: usize = 256;
/// The compiler recurses deeply.
const STACK_BYTES: usize = 16 << 20;

/// Programs that are likely to be asked for soon, oldest first.
pub struct Expected(Mutex<Vec<Program>>);

impl Expected {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn add(&self, program: Program) {
        let mut programs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        programs.retain(|each| *each != program);
        programs.push(program);
        if programs.len() > MAX_EXPECTED {
            programs.remove(0);
        }
    }

    /// Removes as many of the newest as there are cores to spare. Forgets those that are unwanted.
    pub fn take(&self, is_wanted: impl Fn(&Program) -> bool) -> Vec<Program> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        self.take_at_most(threads - 1, is_wanted)
    }

    fn take_at_most(&self, count: usize, is_wanted: impl Fn(&Program) -> bool) -> Vec<Program> {
        let mut programs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        programs.retain(is_wanted);
        let left = programs.len().saturating_sub(count);
        programs.split_off(left)
    }
}

/// The machine code of `needed`, and of those `others` that could be compiled meanwhile. One that
/// fails is left out, and reports its error when it is needed itself.
pub fn compile_together<'a>(
    needed: &Program,
    others: &'a [Program],
    platform: Platform,
) -> Result<(Vec<u8>, Vec<Compiled<'a>>), Error> {
    thread::scope(|scope| {
        let start = |program: &'a Program| {
            let compile = move || Some((program, program.cubin(platform).ok()?));
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile).ok()
        };
        let helpers: Vec<_> = others.iter().filter_map(start).collect();
        let cubin = needed.cubin(platform)?;
        Ok((cubin, helpers.into_iter().filter_map(|helper| helper.join().ok()?).collect()))
    })
}

type Compiled<'a> = (&'a Program, Vec<u8>);

#[cfg(test)]
mod tests {
    use super::*;

    fn expecting(files: &[&'static str]) -> Expected {
        let expected = Expected::new();
        files.iter().for_each(|file| expected.add(Program::new(file, Vec::new())));
        expected
    }

    fn files(programs: Vec<Program>) -> Vec<&'static str> {
        programs.into_iter().map(|program| program.file).collect()
    }

    #[test]
    fn the_newest_are_taken_first_and_each_once() {
        let expected = expecting(&["a", "b", "c", "a"]);
        let batches = [0, 2, 2, 2].map(|count| files(expected.take_at_most(count, |_| true)));
        assert_eq!(batches, [vec![], vec!["c", "a"], vec!["b"], vec![]]);
    }

    #[test]
    fn unwanted_programs_take_no_place_and_are_forgotten() {
        let expected = expecting(&["a", "b", "c"]);
        assert_eq!(files(expected.take_at_most(1, |program| program.file != "c")), ["b"]);
        assert_eq!(files(expected.take_at_most(3, |_| true)), ["a"]);
    }
}
