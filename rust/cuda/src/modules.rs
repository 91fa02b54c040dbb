//! The kernels that are loaded. A notebook can define any number of cells, so old ones make room.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Program;

/// For each context. A model has a few dozen, and one that was unloaded comes back from the disk.
const KEPT_MODULES: usize = 256;

/// One context's modules. Whoever launches from one holds a clone of its `Arc` meanwhile.
pub struct Modules<M> {
    /// Each with the time of its last use.
    loaded: HashMap<Program, (Arc<M>, u64)>,
    clock: u64,
}

impl<M> Default for Modules<M> {
    fn default() -> Self {
        Self { loaded: HashMap::new(), clock: 0 }
    }
}

impl<M> Modules<M> {
    pub fn get(&mut self, program: &Program) -> Option<Arc<M>> {
        self.clock += 1;
        let (module, last_use) = self.loaded.get_mut(program)?;
        *last_use = self.clock;
        Some(module.clone())
    }

    /// Gives the program's module, which is another if a thread has raced this one to load it.
    pub fn insert(&mut self, program: &Program, module: M) -> Arc<M> {
        self.clock += 1;
        self.loaded.entry(program.clone()).or_insert((Arc::new(module), self.clock)).0.clone()
    }

    /// Takes out the longest unused of those past the limit. One that is held is neither taken nor
    /// counted.
    pub fn take_spare(&mut self) -> Vec<Arc<M>> {
        let is_free = |module: &Arc<M>| Arc::strong_count(module) == 1;
        let free = self.loaded.values().filter(|(module, _)| is_free(module));
        let mut uses: Vec<u64> = free.map(|&(_, last_use)| last_use).collect();
        uses.sort_unstable_by(|a, b| b.cmp(a));
        let Some(&newest_spare) = uses.get(KEPT_MODULES) else { return Vec::new() };
        let spare =
            |_: &Program, entry: &mut (Arc<M>, u64)| is_free(&entry.0) && entry.1 <= newest_spare;
        self.loaded.extract_if(spare).map(|(_, (module, _))| module).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(number: usize) -> Program {
        Program::new("file", vec![("NUMBER", number.to_string())])
    }

    #[test]
    fn a_thousand_cells_leave_the_newest_the_busiest_and_the_held() {
        let mut modules = Modules::default();
        let _held = modules.insert(&program(0), 0);
        let mut unloaded = Vec::new();
        for number in 1..1000 {
            modules.insert(&program(number), number);
            modules.get(&program(1)).unwrap();
            unloaded.extend(modules.take_spare().iter().map(|module| **module));
        }
        assert_eq!(unloaded, (2..=1000 - KEPT_MODULES).collect::<Vec<_>>());
        assert_eq!(modules.loaded.len(), KEPT_MODULES + 1);
    }
}
