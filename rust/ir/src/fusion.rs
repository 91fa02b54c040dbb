//! Decides which products and sums are rounded once. The back ends fuse no others.
//!
//! The backward pass recomputes states, and must get the forward pass's bits, or a spike could flip
//! between the two. So for the next states, the decision looks at nothing else in the program.

use crate::graph::ByValue;
use crate::{Graph, Leaf, Node, Op, Program, Value};

pub fn fused(program: &Program) -> Program {
    let graph = &program.graph;
    let (for_next, overall) = (uses(graph, &program.next), uses(graph, &program.roots()));
    let [reads_adjoint, reads_state] = [Leaf::Adjoint, Leaf::State].map(|x| graph.dependents(&[x]));

    program.rewritten(|Program { graph: new, .. }, old, node| {
        let ty = graph.ty(old);
        let (Node::Apply(op @ (Op::Add | Op::Sub), terms), true) = (&node, ty.is_float()) else {
            return new.add(node, ty);
        };
        // A product that is used elsewhere must be the same there: `p - floor(p)` is not negative.
        let uses = if for_next[old] > 0 { &for_next } else { &overall };
        let term = |side: usize| graph.node(old).operands()[side];
        let is_product = |&side: &usize| matches!(graph.node(term(side)), Node::Apply(Op::Mul, _));
        let sides = [1, 0].into_iter().filter(is_product).filter(|&side| uses[term(side)] == 1);
        // Of two, the one on the chain from step to step.
        let rank = |&side: &usize| (reads_adjoint[term(side)], reads_state[term(side)]);
        let Some(side) = sides.max_by_key(rank) else { return new.add(node, ty) };

        let mut operands = [new.node(terms[side]).operands(), &[terms[1 - side]]].concat();
        if *op == Op::Sub {
            let subtracted = if side == 0 { 2 } else { 0 };
            operands[subtracted] = new.apply(Op::Neg, &[operands[subtracted]]);
        }
        new.apply(Op::Fma, &operands)
    })
}

fn uses(graph: &Graph, roots: &[Value]) -> ByValue<usize> {
    let mut uses = graph.table(0);
    let needed = graph.needed_for(roots);
    let operands = needed.iter().flat_map(|&value| graph.node(value).operands());
    operands.chain(roots).for_each(|&value| uses[value] += 1);
    uses
}
