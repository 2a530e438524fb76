-- The mistakes of someone who comes from PyTorch, and what they are told.
local rille = require("rille")
local support = require("tests.support")
local T = {}

local MISTAKES = {
  { "x[0]", "[2, 3] has no subscript 0; they count from 1" },
  { "x:sum(0)", "[2, 3] has no axis 0; they count from 1" },
  { "x:sum({ dim = 1 })", "give the axis as an integer, not a table" },
  { "x:max(x)", "give the axis as an integer, not a tensor" },
  { "x[{ 1, 1, 1 }]", "3 subscripts are too many for [2, 3]" },
  { "x[{ { 1, 2, 1 } }]", "with no step" },
  { "x[x:gt(0)]", "a tensor is no subscript" },
  { "x + rille.ones(2)", "add: the shapes [2, 3] and [2] do not broadcast" },
  { "rille.where(true, x, rille.ones(2))", "the shapes [2, 3] and [2] do not broadcast" },
  { "x * nil", "a tensor or a number is needed here, not nil" },
  { "x > 0", "for [2, 3] use :lt, :le, :gt or :ge" },
  { "x & x", "work on bool tensors, not f32" },
  { "x:item()", "item: [2, 3] is not one number" },
  { "x:matmul(x)", "matmul: inner sizes differ: [2, 3] x [2, 3]" },
  { "x:matmul(rille.arange(3))", "matmul multiplies f32, not f32 by i64" },
  { "x:reshape(4, -1)", "reshape: [2, 3] cannot become [4, -1]" },
  { "x:reshape(-2, -3)", "cannot become [-2, -3]" },
  { "x:reshape(1.5, 4)", "a size must be an integer, not 1.5" },
  { "x:narrow(2, 0, 2)", "has no places 0 to 1; they count from 1" },
  { "x:narrow(2, 1)", "give an axis, the first place and a count" },
  { "x:permute(1, 1)", "name each axis of [2, 3] once" },
  { "x:expand(2, 4)", "[2, 3] does not broadcast to [2, 4]" },
  { "x:expand(4, 2, 3):copy_from(0)", "an expanded view" },
  { "x:clamp({ min = 0 })", "not of a table with the key min" },
  { "x:topk(4)", "topk: the count is from 0 to 3, not 4" },
  { "x:to('float32')", "a dtype is f32, bf16, f16, i64, i32, i16, i8, u8 or bool, not float32" },
  { "x:index_select(1, { 2 })", "index 2 is outside 0 to 1 (index tensors count from 0)" },
  { "x:index_select(1, rille.tensor({ 1 }))", "the index must hold integers, not f32" },
  { "x:sum():backward()", "not computed from any that requires a gradient" },
  { "rille.zeros(0):max()", "has nothing to reduce" },
  { "rille.zeros(2, nil)", "a size must be an integer, not nil" },
  { "rille.zeros(-1)", "the shape [-1] has a negative size" },
  { "rille.zeros(1 << 21, 1 << 21)", "more than 2^40 elements" },
  { "rille.zeros(2, { type = 'i32' })", "a new tensor has no option type; it has device, dtype" },
  { "rille.zeros(2, { device = 'tpu' })", "there is no device 'tpu'; this machine has: cpu" },
  { "rille.rand(2, 'i32')", "random draws are floats, not i32" },
  { "rille.tensor({ { 1, 2 }, { 3 } })", "the rows are of unequal length" },
  { "rille.tensor({ 300 }, 'u8')", "300 does not fit in u8" },
  { "rille.tensor({ '1' })", "not a string value" },
  { "rille.tensor({ x, x })", "use rille.stack" },
  { "rille.cat(x, x)", "cat: give a list of one or more tensors" },
  { "rille.cat({ x, x:t() })", "cat: [2, 3] and [3, 2] differ outside axis 1" },
  { "rille.cat({ x, x:to('i32') })", "the dtypes f32 and i32 differ" },
  { "rille.stack({ x, x[1] })", "stack: the shapes [2, 3] and [3] differ" },
  { "w:backward()", "[3] is not one number; sum it, or give its gradient" },
  { "w:sum():backward({ retain_graph = true })", "no option retain_graph; it has keep_graph" },
  { "w:copy_from(0)", "do it inside rille.no_grad" },
  { "rille.arange(3, { requires_grad = true }) * 2", "only floats have gradients" },
  { "rille.nn.linear(4, 2)(x)", "inner sizes differ: x is [2, 3] and the weight [2, 4]" },
  { "rille.nn.linear(4, 2, false)", "nn.linear: the options are a table, not false" },
  { "rille.nn.sequential({ rille.nn.linear(1, 1) })", "as separate arguments" },
  { "rille.nn.functional.cross_entropy(x, { 0 })", "logits [2, 3] need targets [2], not [1]" },
  { "rille.nn.functional.token_logprobs(x, x, rille.zeros(3, 'i32'), 1, 2)", "not [2, 3] and [3]" },
  { "rille.optim.adamw({ w }, { betas = { 0.9, 0.95 } })", "no option betas; it has beta1" },
  { "rille.optim.adamw({ w }, 1e-3)", "adamw: the options are a table, not 0.001" },
  { "rille.optim.adamw({ w }, { beta2 = 1 })", "beta2 must be a number from 0 and below 1" },
  { "rille.optim.adamw({ w * 0.1 })", "parameter 1 was computed from another" },
  { "rille.optim.adamw({ weight = x })", "there are no parameters" },
  { "rille.optim.schedule('cosine')", "the number of updates" },
}

function T.test_each_message_names_the_cause()
  local names = { rille = rille, x = rille.ones(2, 3), w = rille.ones(3, { requires_grad = true }) }
  for _, mistake in ipairs(MISTAKES) do
    support.raises(mistake[2], assert(load("return " .. mistake[1], mistake[1], "t", names)))
  end
end

function T.test_a_message_begins_with_the_scripts_file_and_line()
  for _, mistake in ipairs({
    { "local y = x + rille.ones(2)", "add: the shapes" },
    { "local y = x[{ 1, 9 }]", "[3] has no subscript 9" },
    { "local y = x:to('double')", "a dtype is" },
    { "x.shape = { 6 }", "a tensor's 'shape' cannot be set" },
    { "x:free(); print(x:sum())", "this tensor was freed" },
  }) do
    local script = support.temp_file(".lua", "local x = rille.ones(2, 3)\n" .. mistake[1])
    support.refuse({ script }, 1, "rille: " .. script .. ":2: " .. mistake[2])
  end
end

return T
