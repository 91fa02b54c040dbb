//! What the verifier refuses, and what the analyses find.

use jax_ext_ir::samples::{CLAMPED, FILTER, GATED, PULL_BACK, every_operation};
use jax_ext_ir::{Cell, Direction, Node, Op, Variation};

const FORWARD: Variation = Variation::plain(Direction::Forward);
const BACKWARD: Variation = Variation { direction: Direction::Backward, ..FORWARD };
const PACKED: Variation = Variation { has_flags: true, has_inits: true, ..FORWARD };

/// A program whose one state `v0` goes to the last of these values. `v1` is an input.
fn step(definitions: &[&str]) -> String {
    let lines = ["state f32", "input f32"].iter().chain(definitions).enumerate();
    let text: String = lines.map(|(n, line)| format!("v{n} = {line}\n")).collect();
    format!("{text}next v{}\n", definitions.len() + 1)
}

fn obstacle(text: &str, variation: Variation) -> Option<String> {
    Cell::compile(text, variation).unwrap().composition.clone().err()
}

#[test]
fn affine_and_clamped_steps_compose_with_flags_too() {
    for variation in [FORWARD, PACKED] {
        let [clamped, filter] = [CLAMPED, FILTER]
            .map(|x| Cell::compile(x, variation).unwrap().composition.clone().unwrap());
        assert!(clamped.clamps && !filter.clamps);
        assert!(clamped.has_steady_slopes && filter.has_steady_slopes);
    }
    assert_eq!(obstacle(PULL_BACK, BACKWARD), None);
}

#[test]
fn other_steps_name_their_obstacle() {
    let cases: [(&[&str], &str); 5] = [
        (&["tanh f32 v0"], "tanh"),
        (&["mul f32 v0 v0"], "mul"),
        (&["div f32 v1 v0"], "div"),
        (&["lt bool v0 v1", "select f32 v2 v0 v1"], "lt"),
        (&["max f32 v0 v1", "add f32 v2 v0"], "add"),
    ];
    for (definitions, op) in cases {
        assert_eq!(obstacle(&step(definitions), FORWARD).unwrap(), format!("`{op}` is not affine"));
    }
}

#[test]
fn a_clamped_step_may_be_blended_by_a_bool_alone() {
    for variation in [FORWARD, PACKED] {
        assert_eq!(obstacle(GATED, variation), None);
    }
    let by_a_float = GATED.replace("convert f32 v2", "abs f32 v1");
    let unevenly = GATED.replace("3f800000", "40000000");
    for text in [by_a_float, unevenly] {
        assert_eq!(obstacle(&text, FORWARD).unwrap(), "`fma` is not affine");
    }
}

#[test]
fn the_fewest_values_are_kept_that_spare_all_special_functions() {
    let kept = |text: &str, variation| {
        let cell = Cell::compile(text, variation).unwrap();
        let op = |&value| match cell.program.graph.node(value) {
            Node::Apply(op, _) => op.name(),
            _ => unreachable!("it is computed"),
        };
        (cell.kept.values.iter().map(op).collect::<Vec<_>>(), cell.kept.leaves.len())
    };
    assert_eq!(kept(CLAMPED, FORWARD), (vec![], 0));
    assert_eq!(kept(GATED, FORWARD), (vec!["logistic"], 1));
    assert_eq!(kept(PULL_BACK, BACKWARD), (vec!["tanh"], 2));
    let product = step(&["exp f32 v1", "sin f32 v1", "sub f32 v2 v3", "mul f32 v4 v0"]);
    assert_eq!(kept(&product, FORWARD), (vec!["sub"], 0));
    assert_eq!(kept(&step(&["add f32 v0 v1", "tanh f32 v2"]), FORWARD), (vec![], 0));
}

#[test]
fn states_that_never_meet_leave_zeros_in_the_matrix() {
    let text = "v0 = state f32\nv1 = state f32\nv2 = add f32 v0 v1\nnext v0\nnext v2";
    let cell = Cell::compile(text, FORWARD).unwrap();
    assert_eq!(cell.composition.as_ref().unwrap().reach(), [[true, false], [true, true]]);
}

#[test]
fn only_other_uses_for_the_next_state_keep_a_product_from_fusing() {
    let is_fused = |text: &str| {
        let program = &Cell::compile(text, FORWARD).unwrap().program;
        matches!(program.graph.node(program.next[0]), Node::Apply(Op::Fma, _))
    };
    assert!(is_fused(&(step(&["mul f32 v0 v1", "sub f32 v1 v2"]) + "output v2")));
    assert!(!is_fused(&step(&["mul f32 v0 v1", "floor f32 v2", "sub f32 v2 v3"])));
}

#[test]
fn a_malformed_program_is_refused_with_its_cause() {
    let states: String = (0..33).map(|n| format!("v{n} = state f32\nnext v{n}\n")).collect();
    let cases = [
        (String::new(), "from 1 to 32 states"),
        (states, "from 1 to 32 states"),
        ("v1 = state f32".into(), "expected v0"),
        ("v0 = state f32".into(), "one `next`"),
        (step(&["add f32 v0 v2"]), "v2 is not an earlier value"),
        (step(&["add f64 v0 v1"]), "add cannot make a f64"),
        (step(&["add f32 v0"]), "add cannot make"),
        (step(&["constant f32 100000000"]), "constant cannot make"),
        (step(&["printf f32 v0"]), "unknown operation"),
        (step(&["adjoint f32 v1"]), "must be a float state"),
        (step(&["adjoint f32 v0"]), "must not depend on an adjoint"),
        (step(&["adjoint f32 v0", "neg f32 v0"]), "each adjoint takes one d_state"),
        (step(&[]) + &"output v0\n".repeat(129), "128 parameters, inputs and outputs"),
        (step(&[]) + &"\n".repeat(20_000), "at most 20000 lines"),
        (PULL_BACK.into(), "a forward program has no adjoints"),
    ];
    for (text, cause) in cases {
        let message = Cell::compile(&text, FORWARD).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_mangled_program_is_refused_or_compiles_whole() {
    let every = every_operation();
    let vocabulary: Vec<&str> = [&every, PULL_BACK, "é \0 v18446744073709551616 -1"]
        .iter()
        .flat_map(|x| x.split([' ', '\n']))
        .collect();
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(0), 0);
    for _ in 0..30_000 {
        let sample = [CLAMPED, FILTER, GATED, PULL_BACK][rng.usize(..4)];
        let mut lines: Vec<Vec<&str>> = sample.lines().map(|x| x.split(' ').collect()).collect();
        for _ in 0..rng.usize(1..4) {
            let (line, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
            let word = rng.usize(..lines[line].len());
            match rng.usize(..5) {
                0 => lines.swap(line, other),
                1 => lines.push(lines[line].clone()),
                2 => lines[line][word] = vocabulary[rng.usize(..vocabulary.len())],
                3 => lines[line][word] = "",
                _ => lines[line][word] = lines[other][0],
            }
        }
        let text = lines.iter().map(|words| words.join(" ")).collect::<Vec<_>>().join("\n");
        let variation = Variation { has_flags: rng.bool(), has_inits: rng.bool(), ..BACKWARD };
        let variation = Variation { has_tables: variation.has_flags && rng.bool(), ..variation };
        for direction in [Direction::Forward, Direction::Backward] {
            if let Ok(cell) = Cell::compile(&text, Variation { direction, ..variation }) {
                assert!(
                    cell.cuda().contains("next_states")
                        && cell.interval(None, None).is_power_of_two()
                );
                accepted += 1;
            }
        }
    }
    assert!(accepted > 1000, "only {accepted} programs got past the verifier");
}
