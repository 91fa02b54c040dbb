//! Orders a tape's values so that those which can be fused come in few runs.

use jax_ext_ir::{ByValue, Graph, Node, Value};

use super::fused::can_fuse;

fn is_fusable(graph: &Graph, value: Value) -> bool {
    let Node::Apply(op, operands) = graph.node(value) else { return false };
    can_fuse(*op, graph.ty(value), graph.ty(operands[0]))
}

/// Sorts the `values` to compute, and returns how many come early: those that cannot be fused and
/// need not wait, with all that they read. Fusable ones are cheaper to compute late than to store.
pub fn schedule(graph: &Graph, values: &mut [Value], waits: &ByValue<bool>) -> usize {
    let mut is_early = graph.table(false);
    for &value in values.iter().rev() {
        is_early[value] |= !waits[value] && !is_fusable(graph, value);
        let operands = graph.node(value).operands();
        operands.iter().for_each(|&operand| is_early[operand] |= is_early[value]);
    }
    values.sort_by_key(|&value| !is_early[value]);
    let early_count = values.partition_point(|&value| is_early[value]);
    let (early, chained) = values.split_at_mut(early_count);
    [early, chained].into_iter().for_each(|values| gather_runs(graph, values));
    early_count
}

/// Others come as early as they can, in odd rounds. Fusable ones come as late as they can, so that
/// few have to be stored meanwhile.
fn gather_runs(graph: &Graph, values: &mut [Value]) {
    let mut rounds = graph.table(0usize);
    for &value in values.iter() {
        let ready = graph.node(value).operands().iter().map(|&x| rounds[x]).max().unwrap_or(0);
        rounds[value] =
            if is_fusable(graph, value) { ready.next_multiple_of(2) } else { ready | 1 };
    }
    let mut deadlines = graph.table(usize::MAX);
    for &value in values.iter().rev() {
        if is_fusable(graph, value) {
            rounds[value] = deadlines[value] & !1;
        }
        for &operand in graph.node(value).operands() {
            deadlines[operand] = deadlines[operand].min(rounds[value]);
        }
    }
    values.sort_by_key(|&value| rounds[value]);
}
