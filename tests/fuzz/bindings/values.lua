-- Wrong values, and ways to spoil right ones. All are drawn from `M.stream`, which the caller sets.
local eviction = require("rille.host.eviction")
local host = require("rille.host.tensor")
local M = {}

function M.choose(list)
  return list[M.stream:integer(1, math.max(list.n or #list, 1))]
end
local choose = M.choose

function M.one_in(count)
  return M.stream:integer(1, count) == 1
end

local DTYPES = { "f32", "f32", "i32", "i32", "i64", "bf16", "f16", "i16", "i8", "u8", "bool" }
local SIZES = { 0, 1, 1, 2, 3, 3, 5, 16, 17 }
-- No size lies between the small and the refused: it would be granted, and fill the machine.
local NUMBERS = { -1, 0, 1, 2, 3, 16, 17, -2, 0.5, -0.0, 1e-30, 1e-300, 1e300, 0 / 0, math.huge,
  -math.huge, (1 << 40) + 1, 1 << 62, math.maxinteger, math.mininteger }
local ELEMENTS = { -1, -2, 0, 1, 2, 3, 15, 16, 17, 1000, (1 << 31) - 1, -(1 << 31), 1 << 62 }
M.DTYPES, M.SIZES, M.NUMBERS = DTYPES, SIZES, NUMBERS

function M.is_live(value)
  return host.is_tensor(value) and not host.is_freed(value)
end

function M.shape()
  local shape = {}
  for axis = 1, choose({ 0, 1, 1, 2, 2, 2, 3, 3, 4, 8 }) do
    shape[axis] = axis > 3 and M.stream:integer(1, 2) or choose(SIZES)
  end
  return shape
end

function M.tensor(shape, dtype)
  local draws = rille.randn(shape or M.shape(), { stream = M.stream })
  return (draws * 2):abs():to(dtype or choose(DTYPES))
end

local function copy_that(x, action)
  local copy = x:clone()
  action(copy)
  return copy
end

-- Ways to spoil a tensor, or to lay out one of its shape otherwise.
local CHANGES = {
  function(x) return x:to(choose(DTYPES)) end,
  function(x) return x:to(choose(rille.device.list())) end,
  function(x) return x:pack() end,
  function(x) return x:transpose(1, -1) end,
  function(x) return x:transpose(1, -1):contiguous():transpose(1, -1) end,
  function(x) return x:unsqueeze(choose({ 1, -1 })) end,
  function(x) return x[1] end,
  function(x) return x:narrow(M.stream:integer(1, x:dim()), choose({ 1, 2 }), choose(SIZES)) end,
  function(x) return rille.cat({ x, x }, M.stream:integer(1, x:dim())) end,
  function(x) return x:flatten():narrow(1, 1, 1):reshape():expand(x.shape) end,
  function(x) return rille.full(x.shape, choose(NUMBERS), x.dtype) end,
  function(x) return rille.empty(0, 1 << 40, x.dtype) end,
  function(x) return copy_that(x, x.free) end,
  function(x) return copy_that(x, eviction.evict) end,
  function(x)
    local strides = {}
    for axis = 1, x:dim() do
      strides[axis] = choose({ 0, 1, 1, 2, 3, -1, 1 << 40 })
    end
    return host.view(x, x.shape, strides, choose({ 0, 0, 1 }))
  end,
}

local function with_wrong_elements(x)
  return copy_that(x, function(copy)
    for _ = 1, M.stream:integer(1, 2) do
      local element = copy:flatten()[M.stream:integer(1, x:numel())]
      element:copy_from(choose({ choose(ELEMENTS), element + 1, element - 1, element + 16, 0 / 0 }))
    end
  end)
end

function M.changed(x)
  local is_of_contents = M.one_in(8) or x.dtype:find("^i") and not M.one_in(3)
  local ok, result = pcall(is_of_contents and with_wrong_elements or choose(CHANGES), x)
  return ok and result or x
end

function M.damaged(text)
  local at = M.stream:integer(0, #text)
  return text:sub(1, at) .. choose({ "", "\0", "\xff", "\xf0\x9f", "9", "(", text })
    .. text:sub(at + choose({ 1, 2, 2, #text }))
end

local closed_file, open_file = io.tmpfile(), io.tmpfile()
closed_file:close()
M.file = open_file

-- Its length, by Lua's rule, is 2^62.
local endless = load("return { [1 << " .. table.concat(rille.arange(63):to_list(), "] = 1, [1 << ")
  .. "] = 1 }")

-- A value that can name nothing outside this process: no number or string, even within a list.
function M.inert()
  return choose({
    function() return choose(table.pack(nil, true, false, closed_file, open_file, M.callback)) end,
    function() return choose({ {}, { {} }, { true }, { device = {} }, coroutine.create(type) }) end,
    function() return eviction.identity(M.tensor()) end,
    function() return M.changed(M.tensor()) end,
  })()
end

local function list()
  local items = {}
  for i = 1, choose({ 0, 1, 2, 2, 3, 9 }) do
    items[i] = choose({ choose(NUMBERS), choose(SIZES), 1, 2, {}, { 1, 2 }, M.tensor({ 2 }) })
  end
  return items
end

function M.any_tensor()
  return choose({
    M.tensor,
    function() return M.changed(M.tensor()) end,
    function() return rille.ones(M.shape(), { requires_grad = true }) end,
    function() return M.tensor({ 3, 3 }, "f32") end,
  })()
end

function M.any()
  return choose({
    M.inert, M.any_tensor, M.any_tensor, M.any_tensor, M.shape, list,
    function() return choose(NUMBERS) end,
    function() return M.stream:integer(-2, 4) end,
    function() return M.stream:integer(1, 3) end,
    function() return choose(DTYPES) end,
    function() return choose({ "", "cpu", "3", "\xff\0", { dtype = 1 }, { packed = true } }) end,
    function() return M.one_in(8) and endless() or nil end,
  })()
end

return M
