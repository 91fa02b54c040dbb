//! Finds whether steps compose in closed form, so that a pass can run parallel in time.
//!
//! They do if what they carry is an affine function of what they were handed. One value may also be
//! clamped on the way, since a clamped affine function of another is again one.

use crate::graph::ByValue;
use crate::{Graph, Leaf, Node, Op, Type, Value, blend};

/// A larger matrix would not fit in registers.
const MAX_CARRIED: usize = 4;

/// A step's closed form, as values of its graph.
#[derive(Clone, Debug)]
pub struct Composition {
    /// For each result, its slope in each carried value, or `None` where that is known to be 0.
    pub slopes: Vec<Vec<Option<Value>>>,
    /// The results as they would be without clamps.
    pub lines: Vec<Value>,
    /// The results, with a select for each blend by a bool. Unlike the blend, that can take infinity.
    pub images: Vec<Value>,
    /// Whether there are any clamps.
    pub clamps: bool,
    /// Whether a slope can be the same at every step without having been rounded. Then the rounding
    /// of their products would add up, where a loop's would not.
    pub has_steady_slopes: bool,
}

/// How a value depends on the carried ones.
#[derive(Clone)]
struct Form {
    slopes: Vec<Option<Value>>,
    line: Value,
    image: Value,
    is_clamped: bool,
}

impl Form {
    fn is_fixed(&self) -> bool {
        self.slopes.iter().all(Option::is_none)
    }
}

impl Composition {
    /// `results` has the successor of each leaf of this kind. An error says what stands in the way.
    pub(crate) fn of(graph: &mut Graph, carried: Leaf, results: &[Value]) -> Result<Self, String> {
        if !(1..=MAX_CARRIED).contains(&results.len()) {
            return Err(format!(
                "it carries {} values, and 1 to {MAX_CARRIED} compose",
                results.len()
            ));
        }
        if !results.iter().all(|&result| graph.ty(result).is_float()) {
            return Err("it carries an integer or a bool".into());
        }
        let mut forms = graph.table(None);
        let mut analysis = Analysis { graph, carried, count: results.len() };
        for value in analysis.graph.needed_for(results) {
            let form = analysis.form(value, &forms);
            forms[value] = Some(form.map_err(|op| format!("`{}` is not affine", op.name()))?);
        }
        let forms: Vec<Form> = results.iter().filter_map(|&result| forms[result].clone()).collect();
        let is_steady = steady_values(graph);
        Ok(Self {
            lines: forms.iter().map(|form| form.line).collect(),
            images: forms.iter().map(|form| form.image).collect(),
            clamps: forms.iter().any(|form| form.is_clamped),
            has_steady_slopes: forms
                .iter()
                .flat_map(|x| x.slopes.iter().flatten())
                .all(|&x| is_steady[x]),
            slopes: forms.into_iter().map(|form| form.slopes).collect(),
        })
    }

    /// Which entries of a product of any number of steps' slopes can be other than 0, by rows.
    pub fn reach(&self) -> Vec<Vec<bool>> {
        let indices = 0..self.slopes.len();
        let links = |to: usize| {
            indices.clone().map(move |from| to == from || self.slopes[to][from].is_some())
        };
        let mut reach: Vec<Vec<bool>> = indices.clone().map(|to| links(to).collect()).collect();
        for via in indices.clone() {
            for (to, from) in
                indices.clone().flat_map(|to| indices.clone().map(move |from| (to, from)))
            {
                reach[to][from] |= reach[to][via] && reach[via][from];
            }
        }
        reach
    }
}

/// Those that only bools change from step to step, or that are picked from such and from inputs as
/// they are given.
fn steady_values(graph: &Graph) -> ByValue<bool> {
    let varies = graph.derive(|value, varies| match graph.node(value) {
        _ if graph.ty(value) == Type::Bool => false,
        Node::Leaf(kind, _) => *kind != Leaf::Param,
        node => node.operands().iter().any(|&operand| varies[operand]),
    });
    graph.derive(|value, is_steady| match graph.node(value) {
        Node::Apply(Op::Select, operands) => is_steady[operands[1]] && is_steady[operands[2]],
        Node::Apply(Op::Neg, operands) => is_steady[operands[0]],
        Node::Leaf(Leaf::Input, _) => true,
        _ => !varies[value],
    })
}

struct Analysis<'a> {
    graph: &'a mut Graph,
    carried: Leaf,
    count: usize,
}

impl Analysis<'_> {
    fn form(&mut self, value: Value, forms: &ByValue<Option<Form>>) -> Result<Form, Op> {
        let (node, ty) = (self.graph.node(value).clone(), self.graph.ty(value));
        let slopes = vec![None; self.count];
        let mut form = Form { slopes, line: value, image: value, is_clamped: false };
        let given: Vec<&Form> = node.operands().iter().flat_map(|&each| &forms[each]).collect();
        let moves: Vec<bool> = given.iter().map(|each| !each.is_fixed()).collect();
        let (op, operands) = match node {
            Node::Apply(op, ref operands) if moves.contains(&true) => (op, operands),
            Node::Leaf(kind, index) if kind == self.carried => {
                form.slopes[index] = Some(self.one(ty));
                return Ok(form);
            }
            _ => return Ok(form),
        };

        form.image = self.graph.add(Node::Apply(op, given.iter().map(|x| x.image).collect()), ty);
        let moving = given.iter().filter(|each| !each.is_fixed());
        if let (Op::Min | Op::Max, [only], 1) =
            (op, &moving.clone().collect::<Vec<_>>()[..], self.count)
        {
            return Ok(Form { image: form.image, is_clamped: true, ..(**only).clone() });
        }
        form.is_clamped = moving.clone().any(|each| each.is_clamped);
        let choice = blend::as_select(self.graph, value).filter(|_| form.is_clamped);
        if let Some(operands) = choice {
            let images = operands.map(|x| forms[x].as_ref().map_or(x, |form| form.image));
            form.image = self.graph.apply(Op::Select, &images);
        }
        let is_affine = match (op, &moves[..]) {
            _ if choice.is_some() => true,
            (Op::Select, [false, ..]) => true,
            // The sum of a clamped value and another that moves has more than two kinks.
            _ if form.is_clamped && moving.count() > 1 => false,
            (Op::Mul | Op::Fma, [left, right, ..]) => !(*left && *right),
            (Op::Div, [_, divisor]) => !divisor,
            (Op::Add | Op::Sub | Op::Neg | Op::Convert, _) => ty.is_float(),
            _ => false,
        };
        if !is_affine {
            return Err(op);
        }
        form.line = self.graph.add(Node::Apply(op, given.iter().map(|x| x.line).collect()), ty);
        for (index, slope) in form.slopes.iter_mut().enumerate() {
            let slopes: Vec<_> = given.iter().map(|each| each.slopes[index]).collect();
            *slope = self.slope(op, ty, operands, &slopes);
        }
        Ok(form)
    }

    /// That of an affine operation, from those of its operands.
    fn slope(
        &mut self,
        op: Op,
        ty: Type,
        operands: &[Value],
        slopes: &[Option<Value>],
    ) -> Option<Value> {
        match (op, slopes) {
            _ if slopes.iter().all(Option::is_none) => None,
            (Op::Add, &[left, right]) => self.sum(left, right),
            (Op::Sub, &[left, right]) => {
                let negated = right.map(|right| self.graph.apply(Op::Neg, &[right]));
                self.sum(left, negated)
            }
            (Op::Mul | Op::Fma, &[left, right, ref addend @ ..]) => {
                let factors = left.zip(Some(operands[1])).or(right.zip(Some(operands[0])));
                let product = factors.map(|(slope, factor)| self.product(slope, factor));
                self.sum(product, addend.first().copied().flatten())
            }
            (Op::Div, &[Some(slope), _]) => Some(self.graph.apply(op, &[slope, operands[1]])),
            (Op::Select, &[_, chosen, other]) => {
                let [chosen, other] =
                    [chosen, other].map(|x| x.unwrap_or_else(|| self.graph.zero(ty)));
                Some(self.graph.apply(op, &[operands[0], chosen, other]))
            }
            _ => slopes[0].map(|slope| self.graph.add(Node::Apply(op, vec![slope]), ty)),
        }
    }

    fn sum(&mut self, left: Option<Value>, right: Option<Value>) -> Option<Value> {
        left.zip(right).map(|(x, y)| self.graph.apply(Op::Add, &[x, y])).or(left).or(right)
    }

    /// Products with 0, 1 and a choice of such are folded, which leaves a given slope as it is.
    fn product(&mut self, slope: Value, factor: Value) -> Value {
        let is_constant = |graph: &Graph, x| matches!(graph.node(x), Node::Constant(_));
        match self.graph.node(slope).clone() {
            Node::Constant(0) => slope,
            _ if slope == self.one(self.graph.ty(slope)) => factor,
            Node::Apply(Op::Select, parts)
                if parts[1..].iter().all(|&x| is_constant(self.graph, x)) =>
            {
                let operands =
                    [parts[0], self.product(parts[1], factor), self.product(parts[2], factor)];
                self.graph.apply(Op::Select, &operands)
            }
            _ => self.graph.apply(Op::Mul, &[slope, factor]),
        }
    }

    fn one(&mut self, ty: Type) -> Value {
        self.graph.add(Node::one(ty), ty)
    }
}
