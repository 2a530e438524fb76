--- The bytes of an element, by dtype.
---@type table<string, integer>
return { f32 = 4, i32 = 4, i64 = 8, bf16 = 2, f16 = 2, i16 = 2, i8 = 1, u8 = 1, bool = 1 }
