//! The operations, and the types that each takes.

use crate::Type;

crate::named_enum! {
    /// Each means what XLA's operation of that name does, special values included.
    Op {
        Add "add", Sub "sub", Mul "mul", Div "div", Rem "rem", Min "min", Max "max",
        Neg "neg", Abs "abs", Floor "floor", Ceil "ceil", RoundEven "round_even",
        RoundToF16 "round_to_f16", RoundToBF16 "round_to_bf16",
        Sqrt "sqrt", Rsqrt "rsqrt", Cbrt "cbrt", Pow "pow",
        Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p", Logistic "logistic",
        Sin "sin", Cos "cos", Tan "tan", Asin "asin", Acos "acos", Atan "atan", Atan2 "atan2",
        Sinh "sinh", Cosh "cosh", Tanh "tanh", Asinh "asinh", Acosh "acosh", Atanh "atanh",
        Erf "erf", Erfc "erfc", ErfInv "erf_inv", Nextafter "nextafter",
        BitAnd "bit_and", BitOr "bit_or", BitXor "bit_xor",
        ShiftLeft "shift_left", ShiftRight "shift_right",
        Eq "eq", Ne "ne", Lt "lt", Le "le",
        Select "select", Fma "fma", Convert "convert", Bitcast "bitcast",
    }
}

impl Op {
    /// Whether it can make a `result` of these operands.
    pub fn accepts(self, result: Type, operands: &[Type]) -> bool {
        use Op::*;
        let is_number = result != Type::Bool;
        let all_alike = |count| operands.len() == count && operands.iter().all(|&ty| ty == result);
        match (self, operands) {
            (Add | Sub | Mul | Div | Rem | Min | Max, _) => is_number && all_alike(2),
            (Pow | Atan2 | Nextafter, _) => result.is_float() && all_alike(2),
            (Fma, _) => result.is_float() && all_alike(3),
            (RoundToF16 | RoundToBF16, _) => result == Type::F32 && all_alike(1),
            (BitAnd | BitOr | BitXor, _) => !result.is_float() && all_alike(2),
            (ShiftLeft | ShiftRight, _) => is_number && !result.is_float() && all_alike(2),
            (Eq | Ne | Lt | Le, &[left, right]) => !is_number && left == right,
            (Select, &[Type::Bool, chosen, other]) => chosen == result && other == result,
            (Convert, &[_]) => is_number,
            (Bitcast, &[from]) => is_number && from != Type::Bool && from.bytes() == result.bytes(),
            (Eq | Ne | Lt | Le | Select | Convert | Bitcast, _) => false,
            _ => result.is_float() && all_alike(1),
        }
    }

    /// About how many instructions it takes on a GPU.
    pub fn cost(self) -> usize {
        use Op::*;
        match self {
            Div | Sqrt | Rsqrt | Exp | Logistic => 4,
            Expm1 | Log | Log1p | Tanh | Cbrt | Erf | Asin | Acos | Atan | Nextafter => 16,
            Rem | Pow | Sin | Cos | Tan | Atan2 | Sinh | Cosh | Asinh | Acosh | Atanh => 48,
            Erfc | ErfInv => 48,
            _ => 1,
        }
    }
}
