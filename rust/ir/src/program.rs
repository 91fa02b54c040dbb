//! A graph, and what a step does with its values.

use crate::{Graph, Leaf, Node, Op, Type, Value, rounding};

/// The cotangent that a step gives to a state or a parameter.
#[derive(Clone, Copy, Debug)]
pub struct Gradient {
    /// That state's or parameter's index.
    pub of: usize,
    /// The cotangent.
    pub value: Value,
}

/// A verified step.
///
/// In a backward pass the inputs include cotangents, and the outputs are gradients.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// The values.
    pub graph: Graph,
    /// The types of what passes from step to step.
    pub states: Vec<Type>,
    /// The types of what is the same at every step.
    pub params: Vec<Type>,
    /// The types of what each step reads.
    pub inputs: Vec<Type>,
    /// Each state after the step. None depends on an adjoint.
    pub next: Vec<Value>,
    /// What each step writes.
    pub outputs: Vec<Value>,
    /// For each adjoint, what it is for the step before.
    pub d_states: Vec<Gradient>,
    /// Terms to be summed over steps.
    pub d_params: Vec<Gradient>,
}

impl Program {
    /// Adds a state, a parameter or an input.
    pub(crate) fn declare(&mut self, kind: Leaf, ty: Type) -> Value {
        let types = match kind {
            Leaf::State => &mut self.states,
            Leaf::Param => &mut self.params,
            Leaf::Input => &mut self.inputs,
            Leaf::Adjoint => unreachable!("an adjoint has its state's type"),
        };
        types.push(ty);
        self.graph.add(Node::Leaf(kind, types.len() - 1), ty)
    }

    /// The values of `d_states`.
    pub fn previous_adjoints(&self) -> Vec<Value> {
        self.d_states.iter().map(|gradient| gradient.value).collect()
    }

    /// The values of `d_params`.
    pub fn param_terms(&self) -> Vec<Value> {
        self.d_params.iter().map(|gradient| gradient.value).collect()
    }

    /// Every value that a step hands on.
    pub fn roots(&self) -> Vec<Value> {
        [&self.next[..], &self.outputs, &self.previous_adjoints(), &self.param_terms()].concat()
    }

    /// For a back end that walks all steps in turn. Each wanted parameter's gradient becomes one more
    /// adjoint, which is the sum of its terms so far.
    pub fn for_walking(&self, is_wanted: &[bool]) -> Self {
        let mut new = Self { d_params: Vec::new(), ..self.clone() };
        rounding::round_adjoints_once(&mut new);
        for (&Gradient { of, value }, _) in self.d_params.iter().zip(is_wanted).filter(|x| *x.1) {
            let graph = &mut new.graph;
            let sum = graph.add(Node::Leaf(Leaf::Adjoint, new.d_states.len()), graph.ty(value));
            let value = match graph.node(value).clone() {
                Node::Apply(Op::Mul, factors) => {
                    graph.apply(Op::Fma, &[factors[0], factors[1], sum])
                }
                _ => graph.apply(Op::Add, &[value, sum]),
            };
            new.d_states.push(Gradient { of, value });
        }
        new
    }

    /// Rebuilds the graph. `rule` gets each old value, and its node with the new operands.
    pub(crate) fn rewritten(&self, mut rule: impl FnMut(&mut Self, Value, Node) -> Value) -> Self {
        let mut new = Self { graph: Graph::default(), ..self.clone() };
        let renamed = self.graph.derive(|value, renamed| {
            let node = match self.graph.node(value) {
                Node::Apply(op, operands) => {
                    Node::Apply(*op, operands.iter().map(|&operand| renamed[operand]).collect())
                }
                other => other.clone(),
            };
            rule(&mut new, value, node)
        });
        let gradients = new.d_states.iter_mut().chain(&mut new.d_params);
        let roots = gradients.map(|gradient| &mut gradient.value);
        for root in roots.chain(&mut new.next).chain(&mut new.outputs) {
            *root = renamed[*root];
        }
        new
    }
}
