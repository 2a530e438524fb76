local arguments = require("rille.comm.arguments")
local errors = require("rille.errors")
local fp8 = require("rille.tensor.fp8")
local shapes = require("rille.tensor.shapes")

--- Experts that are spread over ranks: dispatch takes tokens to their experts, and combine brings
--- the results back. Experts, ranks and tokens count from 0. No call records a gradient.
---@class rille.Experts
---@field world rille.Communicator
---@field count integer Of all experts.
---@field local_count integer Expert e lives on rank e // local_count.
---@field hosts integer[][] Each host's ranks.
---@field host_of table<integer, integer> A rank's place in `hosts`.
local Experts = {}
Experts.__index = Experts

---@class rille.ExpertLayout
---@field tokens_per_rank integer[]
---@field tokens_per_host integer[]
---@field tokens_per_expert integer[]
---@field is_token_in_rank rille.Tensor [T, ranks]

--- One all-to-all on the way of the tokens.
---@class rille.ExpertHop
---@field rows integer How many there are before it.
---@field picked rille.Tensor Those that are sent, by destination.
---@field send_counts integer[]
---@field receive_counts integer[]

--- The way that a dispatch took. It serves any number of later calls.
---@class rille.ExpertRoute
---@field hops rille.ExpertHop[]
---@field order? rille.Tensor Sorts the rows that arrive by their source.

---@class rille.Dispatched
---@field x rille.Tensor [R, H], by source rank and then by token.
---@field scales? rille.Tensor With `fp8`.
---@field topk_idx rille.Tensor [R, K]: experts of this rank, from 0; the others are -1.
---@field topk_weights rille.Tensor [R, K], with 0 for those.
---@field tokens_per_expert integer[] Rounded up to `expert_alignment`.
---@field handle rille.ExpertRoute

--- All ranks call it.
---@param world rille.Communicator
---@param count integer A multiple of the number of ranks.
---@param host? string|integer Ranks that give the same share a host. By default the host's name.
---@return rille.Experts
function Experts.new(world, count, host)
  count = arguments.integer("experts", "their number", count)
  if count < 1 or count % world.size ~= 0 then
    errors.fail("experts: %d cannot be shared equally among %d ranks", count, world.size)
  end
  local hosts, host_of, places = {}, {}, {}
  for i, name in ipairs(world:gather_values(host or require("rille.host.machine").identity())) do
    places[name] = places[name] or #hosts + 1
    hosts[places[name]], host_of[i - 1] = hosts[places[name]] or {}, places[name]
    table.insert(hosts[places[name]], i - 1)
  end
  return setmetatable({ world = world, count = count, local_count = count // world.size,
    hosts = hosts, host_of = host_of }, Experts)
end

--- Checks a router's choices, and gives each token's experts as a list.
---@param topk_idx rille.Tensor [T, K], with -1 for none.
---@return integer[][]
function Experts:choices(topk_idx)
  if not rille.is_tensor(topk_idx) or topk_idx:dim() ~= 2 or not topk_idx.dtype:find("^i") then
    errors.fail("experts: topk_idx must be a matrix of integers, with a row for each token")
  end
  local choices, chooser = topk_idx:to_table(), {}
  for token, row in ipairs(choices) do
    for _, expert in ipairs(row) do
      if expert < -1 or expert >= self.count or expert >= 0 and chooser[expert] == token then
        errors.fail("experts: token %d chooses expert %d%s", token - 1, expert,
          chooser[expert] and " twice" or (", but they are 0 to %d"):format(self.count - 1))
      end
      chooser[expert] = token
    end
  end
  return choices
end

--- For each of `count` places, the tokens that have an expert there.
local function tokens_by(choices, count, place_of)
  local lists, sizes = {}, {}
  for place = 1, count do
    lists[place], sizes[place] = {}, 0
  end
  for token, row in ipairs(choices) do
    for _, expert in ipairs(row) do
      local place = expert >= 0 and place_of(expert)
      if place and lists[place][sizes[place]] ~= token - 1 then
        sizes[place] = sizes[place] + 1
        lists[place][sizes[place]] = token - 1
      end
    end
  end
  return lists, sizes
end

--- Where this rank's tokens would go. It needs no other rank.
---@param topk_idx rille.Tensor
---@return rille.ExpertLayout
function Experts:layout(topk_idx)
  local choices, size, each = self:choices(topk_idx), self.world.size, self.local_count
  local lists, per_rank = tokens_by(choices, size, function(e) return e // each + 1 end)
  local _, per_host = tokens_by(choices, #self.hosts,
    function(e) return self.host_of[e // each] end)
  local _, per_expert = tokens_by(choices, self.count, function(e) return e + 1 end)
  local marks = {}
  for i = 1, #choices * size do
    marks[i] = false
  end
  for place, tokens in ipairs(lists) do
    for _, token in ipairs(tokens) do
      marks[token * size + place] = true
    end
  end
  return { tokens_per_rank = per_rank, tokens_per_host = per_host, tokens_per_expert = per_expert,
    is_token_in_rank = rille.tensor(marks, { dtype = "bool", device = topk_idx.device })
      :reshape(#choices, size) }
end

local function check_rows(what, x, rows)
  if not rille.is_tensor(x) or x:dim() ~= 2 or #x ~= rows then
    errors.fail("%s must be a matrix of %d rows, not %s", what, rows,
      rille.is_tensor(x) and shapes.text(x.shape) or type(x))
  end
end

--- Where each hop takes a token for an expert. Between hosts a token travels once for each host, to
--- the rank in this one's position there, which hands it on.
local function hop_rules(self)
  local each, own_host, position = self.local_count, self.host_of[self.world.rank], 0
  local function within_host(expert)
    return self.host_of[expert // each] == own_host and expert // each + 1
  end
  while self.hosts[own_host][position + 1] ~= self.world.rank do
    position = position + 1
  end
  return #self.hosts == 1 and { within_host } or { function(expert)
    local ranks = self.hosts[self.host_of[expert // each]]
    return ranks[position % #ranks + 1] + 1
  end, within_host }
end

local function take_hop(self, hop, x)
  return self.world:all_to_all(x:detach():index_select(1, hop.picked),
    { send_counts = hop.send_counts, receive_counts = hop.receive_counts })
end

local function index_of(lists, device)
  local joined = {}
  for _, list in ipairs(lists) do
    table.move(list, 1, #list, #joined + 1, joined)
  end
  return rille.tensor(joined, { dtype = "i64", device = device })
end

--- Finds the way, by sending the choices along it. Gives the choices that arrive.
local function find_route(self, topk_idx)
  local route, world = { hops = {} }, self.world
  local sources = #self.hosts > 1
    and rille.full({ #topk_idx }, world.rank, { dtype = "i64", device = topk_idx.device })
  for i, rule in ipairs(hop_rules(self)) do
    local lists, counts = tokens_by(self:choices(topk_idx), world.size, rule)
    local hop = { rows = #topk_idx, picked = index_of(lists, topk_idx.device):retain(),
      send_counts = counts }
    topk_idx, hop.receive_counts = take_hop(self, hop, topk_idx)
    route.hops[i], sources = hop, sources and take_hop(self, hop, sources)
  end
  route.order = sources and sources:argsort():retain() or nil
  return route, route.order and topk_idx:index_select(1, route.order) or topk_idx
end

--- Finds the way of some tokens, for `dispatch_again` and `combine`.
---@param topk_idx rille.Tensor [T, K]
---@return rille.ExpertRoute
---@return rille.Tensor arrived [R, K]: their choices, counted from this rank's first expert.
function Experts:route(topk_idx)
  local handle, arrived = find_route(self, topk_idx)
  return handle, arrived - self.world.rank * self.local_count
end

--- Sends other rows the way of an earlier dispatch.
---@param x rille.Tensor [T, any]
---@param handle rille.ExpertRoute
---@return rille.Tensor [R, any]
function Experts:dispatch_again(x, handle)
  check_rows("dispatch: x", x, handle.hops[1].rows)
  local scope <close> = rille.scope()
  for _, hop in ipairs(handle.hops) do
    x = take_hop(self, hop, x)
  end
  return scope:keep(handle.order and x:index_select(1, handle.order) or x)
end

--- Sends each token once to every rank that has one of its experts.
---@param x rille.Tensor [T, H]
---@param topk_idx rille.Tensor [T, K]
---@param topk_weights rille.Tensor [T, K]
---@param options? { fp8: boolean?, expert_alignment: integer? }
---@return rille.Dispatched
function Experts:dispatch(x, topk_idx, topk_weights, options)
  options = arguments.options("dispatch", options, { "fp8", "expert_alignment" })
  local alignment = arguments.integer("dispatch", "expert_alignment", options.expert_alignment or 1)
  check_rows("dispatch: x", x, #topk_idx)
  if alignment < 1 or not shapes.same(topk_weights.shape, topk_idx.shape) then
    errors.fail(alignment < 1 and "dispatch: expert_alignment must be at least 1"
      or "dispatch: topk_weights must have the shape of topk_idx")
  end
  local scope <close> = rille.scope()
  local scales
  if options.fp8 then
    x, scales = fp8.encode(x)
  end
  local handle, arrived = self:route(topk_idx)
  local is_own = arrived:ge(0) & arrived:lt(self.local_count)
  arrived = arrived:where(is_own, -1)
  local _, counts = tokens_by(arrived:to_table(), self.local_count, function(e) return e + 1 end)
  for i, count in ipairs(counts) do
    counts[i] = count + -count % alignment
  end
  return { x = scope:keep(self:dispatch_again(x, handle)), topk_idx = scope:keep(arrived),
    scales = scales and scope:keep(self:dispatch_again(scales, handle)),
    topk_weights = scope:keep(self:dispatch_again(topk_weights, handle):where(is_own, 0)),
    tokens_per_expert = counts, handle = handle }
end

--- Sums rows by index in f32, in their order, and rounds once.
local function summed(rows, index, count, dtype)
  return rille.zeros(count, rows:size(2), { dtype = "f32", device = rows.device })
    :index_add(1, index, rows):to(dtype)
end

--- Returns a row for each that was dispatched, and sums each token's rows, unweighted.
---@param y rille.Tensor [R, H]
---@param handle rille.ExpertRoute
---@return rille.Tensor [T, H]
function Experts:combine(y, handle)
  local arrived = 0
  for _, count in ipairs(handle.hops[#handle.hops].receive_counts) do
    arrived = arrived + count
  end
  check_rows("combine: y", y, arrived)
  local scope <close> = rille.scope()
  y = handle.order and y:detach():index_select(1, handle.order:argsort()) or y
  for i = #handle.hops, 1, -1 do
    local hop = handle.hops[i]
    local back = self.world:all_to_all(y, { send_counts = hop.receive_counts,
      receive_counts = hop.send_counts })
    y = summed(back, hop.picked, hop.rows, y.dtype)
  end
  return scope:keep(y)
end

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
local function plan_direct(self, topk_idx, capacity)
  local choices, width = self:choices(topk_idx), topk_idx:size(2)
  local lists = tokens_by(choices, self.count, function(expert) return expert + 1 end)
  local header, places, counts = {}, {}, {}
  for expert, tokens in ipairs(lists) do
    local rank = (expert - 1) // self.local_count + 1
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
  local hop = { rows = #topk_idx, picked = index_of(lists, device):retain(), send_counts = counts }
  return { choice = index_of({ places }, device):retain(), topk_shape = topk_idx.shape, hop = hop },
    rille.tensor(header, { dtype = "i32", device = "cpu" }):reshape(self.count, capacity)
end

--- Fills in what a handle says of the rows that come, and gives their number for each expert.
local function read_header(self, handle, header)
  local ranges, tokens, counts, from = {}, {}, {}, {}
  for i, listed in ipairs(header:to_table()) do
    local source, expert = (i - 1) // self.local_count + 1, (i - 1) % self.local_count + 1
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
---@param x rille.Tensor [T, H]
---@param topk_idx rille.Tensor [T, K]
---@param capacity integer The most tokens that any rank has. All ranks give the same.
---@param options? { fp8: boolean? } By default it sends FP8.
---@return rille.LowLatencyDispatched
function Experts:dispatch_low_latency(x, topk_idx, capacity, options)
  local what = "dispatch_low_latency"
  options = arguments.options(what, options, { "fp8" })
  check_rows(what .. ": x", x, #topk_idx)
  if arguments.integer(what, "the capacity", capacity) < math.max(#x, 1) then
    errors.fail("%s: the capacity must be at least %d, not %d", what, math.max(#x, 1), capacity)
  end
  local scope <close> = rille.scope()
  local scales
  if options.fp8 ~= false then
    x, scales = fp8.encode(x)
  end
  local handle, header = plan_direct(self, topk_idx, capacity)
  local counts = read_header(self, handle, self.world:all_to_all(header))
  handle.shape = { self.local_count, capacity * self.world.size, x:size(2) }
  return { x = scope:keep(by_expert(handle, (take_hop(self, handle.hop, x)))),
    scales = scales and scope:keep(by_expert(handle, (take_hop(self, handle.hop, scales)))),
    counts = counts, handle = handle }
end

--- Returns the experts' results, and sums each token's, times their weights.
---@param y rille.Tensor In the shape that `dispatch_low_latency` gave.
---@param topk_weights rille.Tensor [T, K]
---@param handle rille.LowLatencyHandle
---@return rille.Tensor [T, H]
function Experts:combine_low_latency(y, topk_weights, handle)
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
  local back = self.world:all_to_all(rows, { send_counts = hop.receive_counts,
    receive_counts = hop.send_counts })
  local weights = topk_weights:detach():to("f32"):flatten():gather(1, handle.choice):unsqueeze(2)
  return scope:keep(summed(back * weights, hop.picked, hop.rows, y.dtype))
end

return Experts
