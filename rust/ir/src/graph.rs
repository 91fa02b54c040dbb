//! Values, each defined once from earlier ones. Equal nodes are one value.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use crate::{Op, Type};

crate::named_enum! {
    /// What a step reads. An adjoint is the cotangent of a next state.
    Leaf { State "state", Param "param", Input "input", Adjoint "adjoint" }
}

/// A node's place in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) usize);

/// How a value comes about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The one with this index among its kind.
    Leaf(Leaf, usize),
    /// These bits.
    Constant(u64),
    /// An operation on earlier values.
    Apply(Op, Vec<Value>),
}

impl Node {
    /// The float 1.
    pub(crate) fn one(ty: Type) -> Self {
        Self::Constant(if ty == Type::F64 { 1f64.to_bits() } else { 1f32.to_bits().into() })
    }

    /// The values that it reads.
    pub fn operands(&self) -> &[Value] {
        if let Self::Apply(_, operands) = self { operands } else { &[] }
    }

    /// About how many instructions it takes on a GPU, in 32 bits.
    pub fn cost(&self) -> usize {
        if let Self::Apply(op, _) = self { op.cost() } else { 0 }
    }
}

/// Something for each value of a graph.
#[derive(Clone, Debug)]
pub struct ByValue<T>(Vec<T>);

impl<T> Index<Value> for ByValue<T> {
    type Output = T;

    fn index(&self, value: Value) -> &T {
        &self.0[value.0]
    }
}

impl<T> IndexMut<Value> for ByValue<T> {
    fn index_mut(&mut self, value: Value) -> &mut T {
        &mut self.0[value.0]
    }
}

/// Typed nodes, in an order in which they can be computed.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<(Node, Type)>,
    values: HashMap<(Node, Type), Value>,
}

impl Graph {
    /// About how many instructions these values take on a GPU.
    pub fn cost_of(&self, roots: &[Value]) -> usize {
        let cost = |value| self.node(value).cost() * self.ty(value).bytes() / 4;
        self.needed_for(roots).into_iter().map(cost).sum()
    }

    /// How a value comes about.
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0].0
    }

    /// What a value is computed in.
    pub fn ty(&self, value: Value) -> Type {
        self.nodes[value.0].1
    }

    /// Every value so far, in order.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.nodes.len()).map(Value)
    }

    /// The same thing for each value, to be changed.
    pub fn table<T: Clone>(&self, first: T) -> ByValue<T> {
        ByValue(vec![first; self.nodes.len()])
    }

    /// What `fact` makes of each value in turn, given what it made of the earlier ones.
    pub fn derive<T>(&self, mut fact: impl FnMut(Value, &ByValue<T>) -> T) -> ByValue<T> {
        let mut facts = ByValue(Vec::new());
        for value in self.values() {
            let next = fact(value, &facts);
            facts.0.push(next);
        }
        facts
    }

    /// Which values depend on a leaf of one of these kinds.
    pub fn dependents(&self, kinds: &[Leaf]) -> ByValue<bool> {
        self.derive(|value, depends| match self.node(value) {
            Node::Leaf(kind, _) => kinds.contains(kind),
            node => node.operands().iter().any(|&operand| depends[operand]),
        })
    }

    /// The values that computing `roots` takes, in order.
    pub fn needed_for(&self, roots: &[Value]) -> Vec<Value> {
        self.needed_beyond(&[], roots)
    }

    /// The same where some are `given`. Those are listed, but not what they would take.
    pub fn needed_beyond(&self, given: &[Value], roots: &[Value]) -> Vec<Value> {
        let (mut is_given, mut is_needed) = (self.table(false), self.table(false));
        given.iter().for_each(|&value| is_given[value] = true);
        roots.iter().for_each(|&root| is_needed[root] = true);
        for value in self.values().rev() {
            if is_needed[value] && !is_given[value] {
                self.node(value).operands().iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        self.values().filter(|&value| is_needed[value]).collect()
    }

    /// The node must be well typed.
    pub(crate) fn add(&mut self, node: Node, ty: Type) -> Value {
        debug_assert!(self.accepts(&node, ty), "{node:?} cannot be {ty:?}");
        *self.values.entry((node, ty)).or_insert_with_key(|key| {
            self.nodes.push(key.clone());
            Value(self.nodes.len() - 1)
        })
    }

    pub(crate) fn accepts(&self, node: &Node, ty: Type) -> bool {
        match node {
            Node::Leaf(..) => true,
            Node::Constant(bits) => *bits <= ty.largest_bits(),
            Node::Apply(op, operands) => {
                op.accepts(ty, &operands.iter().map(|&each| self.ty(each)).collect::<Vec<_>>())
            }
        }
    }

    /// For an operation whose result has the type of its last operand.
    pub(crate) fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        self.add(Node::Apply(op, operands.to_vec()), self.ty(operands[operands.len() - 1]))
    }

    pub(crate) fn zero(&mut self, ty: Type) -> Value {
        self.add(Node::Constant(0), ty)
    }
}
