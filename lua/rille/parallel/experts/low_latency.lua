local arguments = require("rille.comm.arguments")
local errors = require("rille.errors")
local fp8 = require("rille.tensor.fp8")
local hops = require("rille.parallel.experts.hops")
local shapes = require("rille.tensor.shapes")

--- Dispatch and combine for decoding: one hop, and a result whose shape does not depend on routing.
---@class rille.parallel.experts.low_latency
local M = {}

---@class rille.LowLatencyHandle
---@field ranges { start: integer, count: integer }[][] For each expert here, and each source rank.
---@field tokens integer[][] For each expert here, each row's token on its source.
---@field package shape integer[] Of the result.
---@field package hop rille.ExpertHop
---@field package choice rille.Tensor For each row that was sent, its place in `topk_idx`.
---@field package topk_shape integer[]

---@class rille.LowLatencyDispatched
---@field x rille.Tensor [experts here, capacity * ranks, H]. Rows past an expert's count are unset.
---@field scales? rille.Tensor Likewise, with `fp8`.
---@field counts integer[]
---@field handle rille.LowLatencyHandle

--- The rows to send, by expert, and the header that lists `capacity` tokens for each expert.
local function plan_direct(experts, topk_idx, capacity)
  local choices, width = experts:choices(topk_idx), topk_idx:size(2)
  local lists = hops.tokens_by(choices, experts.count, function(expert) return expert + 1 end)
  local header, places, counts = {}, {}, {}
  for expert, tokens in ipairs(lists) do
    local rank = (expert - 1) // experts.local_count + 1
    counts[rank] = (counts[rank] or 0) + #tokens
    for i = 1, capacity do
      header[#header + 1] = tokens[i] or -1
    end
    for _, token in ipairs(tokens) do
      local k = 1
      while choices[token + 1][k] ~= expert - 1 do
        k = k + 1
      end
      places[#places + 1] = token * width + k - 1
    end
  end
  local device = topk_idx.device
  local hop = { rows = #topk_idx, picked = hops.index_of(lists, device):retain(),
    send_counts = counts }
  local choice = hops.index_of({ places }, device):retain()
  return { choice = choice, topk_shape = topk_idx.shape, hop = hop },
    rille.tensor(header, { dtype = "i32", device = "cpu" }):reshape(experts.count, capacity)
end

--- Fills in what a handle says of the rows that come, and gives their number for each expert.
local function read_header(experts, handle, header)
  local ranges, tokens, counts, from = {}, {}, {}, {}
  for i, listed in ipairs(header:to_table()) do
    local source, expert = (i - 1) // experts.local_count + 1, (i - 1) % experts.local_count + 1
    ranges[expert], tokens[expert] = ranges[expert] or {}, tokens[expert] or {}
    local start, count = #tokens[expert], 0
    while (listed[count + 1] or -1) >= 0 do
      count = count + 1
    end
    table.move(listed, 1, count, start + 1, tokens[expert])
    ranges[expert][source], counts[expert] = { start = start, count = count }, start + count
    from[source] = (from[source] or 0) + count
  end
  handle.ranges, handle.tokens, handle.hop.receive_counts = ranges, tokens, from
  return counts
end

--- Calls `action` with each block of rows: as it travels, by source, and as it lies, by expert.
local function each_block(handle, travelling, by_expert, action)
  local first = 1
  for source = 1, #handle.hop.receive_counts do
    local _ <close> = rille.scope()
    for expert, ranges in ipairs(handle.ranges) do
      local start, count = ranges[source].start, ranges[source].count
      if count > 0 then
        action(travelling:narrow(1, first, count), by_expert[expert]:narrow(1, start + 1, count))
      end
      first = first + count
    end
  end
end

local function by_expert(handle, rows)
  local placed = rille.empty(handle.shape[1], handle.shape[2], rows:size(2),
    { dtype = rows.dtype, device = rows.device })
  each_block(handle, rows, placed, function(from, to) to:copy_from(from) end)
  return placed
end

--- Sends each token straight to each of its experts, into room of a fixed size.
---@param experts rille.Experts
---@param x rille.Tensor [T, H]
---@param topk_idx rille.Tensor [T, K]
---@param capacity integer The most tokens that any rank has. All ranks give the same.
---@param options? { fp8: boolean? } By default it sends FP8.
---@return rille.LowLatencyDispatched
function M.dispatch(experts, x, topk_idx, capacity, options)
  local what = "dispatch_low_latency"
  options = arguments.options(what, options, { "fp8" })
  hops.check_rows(what .. ": x", x, #topk_idx)
  if arguments.integer(what, "the capacity", capacity) < math.max(#x, 1) then
    errors.fail("%s: the capacity must be at least %d, not %d", what, math.max(#x, 1), capacity)
  end
  local scope <close> = rille.scope()
  local scales
  if options.fp8 ~= false then
    x, scales = fp8.encode(x)
  end
  local handle, header = plan_direct(experts, topk_idx, capacity)
  local counts = read_header(experts, handle, experts.world:all_to_all(header))
  handle.shape = { experts.local_count, capacity * experts.world.size, x:size(2) }
  local function sent(rows)
    return scope:keep(by_expert(handle, (hops.take(experts.world, handle.hop, rows))))
  end
  return { x = sent(x), scales = scales and sent(scales), counts = counts, handle = handle }
end

--- Returns the experts' results, and sums each token's, times their weights.
---@param experts rille.Experts
---@param y rille.Tensor In the shape that `dispatch_low_latency` gave.
---@param topk_weights rille.Tensor [T, K]
---@param handle rille.LowLatencyHandle
---@return rille.Tensor [T, H]
function M.combine(experts, y, topk_weights, handle)
  if not (shapes.same(y.shape, handle.shape) and shapes.same(topk_weights.shape, handle.topk_shape))
  then
    errors.fail("combine_low_latency: y must be %s and topk_weights %s, as in the dispatch",
      shapes.text(handle.shape), shapes.text(handle.topk_shape))
  end
  local scope <close> = rille.scope()
  local hop, total = handle.hop, 0
  for _, tokens in ipairs(handle.tokens) do
    total = total + #tokens
  end
  local rows = rille.empty(total, y:size(3), { dtype = y.dtype, device = y.device })
  each_block(handle, rows, y:detach(), rows.copy_from)
  local weights = topk_weights:detach():to("f32"):flatten():gather(1, handle.choice):unsqueeze(2)
  return scope:keep(hops.take_back(experts.world, hop, rows, weights))
end

return M
