//! Rounds each adjoint once at a step, for a back end that walks all steps in turn.
//!
//! A pull-back computes `slope·(adjoint + cotangent)`. The adjoint lies on its own grid, so a steady
//! cotangent would be rounded the same way at every step, and those errors would add up. They do not
//! in `fma(slope, adjoint, slope·cotangent)`.

use crate::graph::ByValue;
use crate::{Graph, Leaf, Node, Op, Program, Value, blend};

/// How many selects and sums a product is moved into. That bounds the program's growth.
const DEPTH: usize = 4;

pub fn round_adjoints_once(program: &mut Program) {
    let moves = program.graph.dependents(&[Leaf::Adjoint]);
    let mut rewriter = Rewriter { graph: &mut program.graph, moves };
    for gradient in &mut program.d_states {
        gradient.value = rewriter.rewritten(gradient.value, DEPTH);
    }
}

struct Rewriter<'a> {
    graph: &'a mut Graph,
    /// Which of the old values read an adjoint.
    moves: ByValue<bool>,
}

impl Rewriter<'_> {
    fn operation(&self, value: Value, depth: usize) -> Option<(Op, Vec<Value>)> {
        match self.graph.node(value) {
            Node::Apply(op, operands) if depth > 0 && self.moves[value] => {
                Some((*op, operands.clone()))
            }
            _ => None,
        }
    }

    /// The one that reads no adjoint, then the one that does.
    fn sorted(&self, left: Value, right: Value) -> Option<[Value; 2]> {
        let pair = if self.moves[left] { [right, left] } else { [left, right] };
        (self.moves[left] != self.moves[right]).then_some(pair)
    }

    fn rewritten(&mut self, value: Value, depth: usize) -> Value {
        let Some((op, operands)) = self.operation(value, depth) else { return value };
        match (op, &operands[..]) {
            (Op::Select, &[holds, chosen, other]) => {
                let [chosen, other] = [chosen, other].map(|x| self.rewritten(x, depth - 1));
                self.graph.apply(op, &[holds, chosen, other])
            }
            (Op::Mul | Op::Fma, &[left, right, ref addend @ ..]) => {
                let Some([slope, sum]) = self.sorted(left, right) else { return value };
                let addend = addend.first().map(|&addend| self.rewritten(addend, depth - 1));
                self.scaled(slope, sum, addend, DEPTH).unwrap_or(value)
            }
            _ => value,
        }
    }

    /// `slope·value + addend`, if `value` is or selects a sum that the product can move into.
    fn scaled(
        &mut self,
        slope: Value,
        value: Value,
        addend: Option<Value>,
        depth: usize,
    ) -> Option<Value> {
        let (op, operands) = self.operation(value, depth)?;
        let [cotangent, adjoint] = match (op, &operands[..]) {
            (Op::Add, &[left, right]) => self.sorted(left, right)?,
            (Op::Fma, &[left, right, adjoint]) if !self.moves[left] && !self.moves[right] => {
                [self.graph.apply(Op::Mul, &[left, right]), adjoint]
            }
            // A slope times 0 or 1 is not rounded.
            (Op::Mul, &[left, right]) => {
                let [weight, sum] = self.sorted(left, right)?;
                blend::as_weight(self.graph, weight)?;
                let slope = self.graph.apply(op, &[slope, weight]);
                return self.scaled(slope, sum, addend, depth - 1);
            }
            (Op::Select, &[holds, chosen, other]) => {
                let moved = [chosen, other].map(|x| self.scaled(slope, x, addend, depth - 1));
                moved[0].or(moved[1])?;
                let [chosen, other] = [(moved[0], chosen), (moved[1], other)]
                    .map(|(moved, x)| moved.unwrap_or_else(|| self.times_plus(slope, x, addend)));
                return Some(self.graph.apply(op, &[holds, chosen, other]));
            }
            _ => return None,
        };
        let small = self.times_plus(slope, cotangent, addend);
        Some(self.times_plus(slope, adjoint, Some(small)))
    }

    fn times_plus(&mut self, slope: Value, value: Value, addend: Option<Value>) -> Value {
        match addend {
            Some(addend) => self.graph.apply(Op::Fma, &[slope, value, addend]),
            None => self.graph.apply(Op::Mul, &[slope, value]),
        }
    }
}
