// The bits of a step's flag that send it to the tables. Mirrors `Mark` in rust/ir/src/flags.rs.
#pragma once

enum Mark : unsigned { kStarts = 4, kEnds = 8, kGivesGradient = 16 };

constexpr unsigned kMarks = HAS_TABLES ? kStarts | kEnds | kGivesGradient : 0;
constexpr Mark kWrittenAt = BACKWARD ? kGivesGradient : kEnds;
