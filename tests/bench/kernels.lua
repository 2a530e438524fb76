-- The main kernels as shares of their limits. Weights come from memory, not from a cache.
local forest = require("rille.engine.forest")
local measure = require("tests.bench.measure")
local ops = require("rille.tensor.ops")

local ROWS = { 1, 8, 16, 64, 256, 1200 }
local FORMS = {
  { "forward", function(x, _, weight) return ops.linear(x, weight) end },
  { "input gradient", function(_, y, weight) return ops.linear_input_grad(y, weight) end },
  { "weight gradient", function(x, y, grad) ops.linear_weight_grad(y, x, grad, true) end, 2 },
}

local function timed(calls, action)
  return measure.typical(calls, function(i)
    local _ <close> = rille.scope()
    return measure.seconds(action, i)
  end)
end

local function matmul_rows(outputs, inputs, bandwidth, rows)
  local _ <close> = rille.scope()
  local weights, turn = {}, 0
  for i = 1, (1 << 26) // (outputs * inputs) do
    weights[i] = rille.full({ outputs, inputs }, 0.5, { packed = true })
  end
  for _, form in ipairs(FORMS) do
    local row = { ("%s, %d × %d"):format(form[1], outputs, inputs) }
    for _, count in ipairs(ROWS) do
      local x, y = rille.randn(count, inputs), rille.randn(count, outputs)
      local seconds = timed(30000 // (count + 100), function()
        turn = turn % #weights + 1
        form[2](x, y, weights[turn])
      end)
      local of_peak = 2 * count * outputs * inputs / seconds / measure.peak(5)
      local of_bandwidth = 4 * outputs * inputs * (form[3] or 1) / seconds / bandwidth
      row[#row + 1] = of_peak > of_bandwidth and measure.percent(of_peak)
        or measure.percent(of_bandwidth) .. " m"
    end
    rows[#rows + 1] = row
  end
end

local function attention_rows(peak, rows)
  local tree, seen = forest.new(), 96 * 97 / 2
  local prompt = tree:add({ ids = rille.zeros(96):to("i32"):to_list(), count = 96 })
  for _ = 1, 8 do
    tree:add({ ids = prompt.ids, count = 96, parent = prompt })
    seen = seen + 96 * 96 + 96 * 97 / 2
  end
  local q, kv = rille.randn(tree.tokens, 9, 64), rille.randn(tree.tokens, 3, 64)
  local segments, product = tree:batch({}).segments, 2 * seen * 9 * 64
  local out, logsumexp = ops.attention(q, kv, kv, segments, 0.125, 0, true)
  local forward = timed(50, function() ops.attention(q, kv, kv, segments, 0.125, 0, true) end)
  local backward = timed(50, function()
    ops.attention_grad(q, kv, kv, segments, 0.125, 0, true, out, logsumexp, q)
  end)
  rows[#rows + 1] = { "attention, a group of `reason`",
    measure.percent(2 * product / forward / peak) }
  rows[#rows + 1] = { "its gradient", measure.percent(5 * product / backward / peak) }
end

local function adamw_row(bandwidth, rows)
  local size = 1 << 25
  local weight, grad, mean, variance = rille.ones(size), rille.ones(size), rille.ones(size),
    rille.ones(size)
  local seconds = timed(9, function(step)
    ops.adamw(weight, grad, mean, variance, step, 1e-6, 0.9, 0.999, 1e-8, 0, 1)
  end)
  rows[#rows + 1] = { "AdamW", measure.percent(7 * 4 * size / seconds / bandwidth) .. " m" }
end

return function(_, machine)
  local _ <close> = rille.scope()
  local matmuls, others = {}, {}
  matmul_rows(1536, 576, machine.bandwidth, matmuls)
  matmul_rows(576, 1536, machine.bandwidth, matmuls)
  measure.print_table("Matmul, as a share of the FMA peak or (m) of the read bandwidth",
    { "Rows", table.unpack(ROWS) }, matmuls)
  attention_rows(measure.peak(), others)
  adamw_row(machine.bandwidth, others)
  measure.print_table("Other kernels", { "Kernel", "Share" }, others)
end
