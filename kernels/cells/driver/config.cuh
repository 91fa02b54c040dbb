// What a built-in's kernel is specialised on. rust/cuda/src/cells/variant.rs defines the macros.
#pragma once

#include "scan/tiling.cuh"

using Saved = SAVED;  // the states kept for the backward pass
using Mask = MASK;

constexpr int kInputs = INPUTS;  // each block of a packed operand counts as one
constexpr int kLoadedInputs = LOADED_INPUTS;  // a backward pass may need only the first few
constexpr int kParams = PARAMS;  // at least 1, since C++ has no empty arrays

enum class MaskKind { None, Binary, Fractional };
constexpr MaskKind kMaskKind = MaskKind::MASK_KIND;
constexpr bool kHasMask = kMaskKind != MaskKind::None;
constexpr bool kMaskPerChannel = MASK_PER_CHANNEL;
constexpr bool kHasFlags = HAS_FLAGS;
constexpr bool kCompensates = COMPENSATES;  // see product.cuh
constexpr bool kWritesStates = WRITES_STATES;
