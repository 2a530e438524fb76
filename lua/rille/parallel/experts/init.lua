local arguments = require("rille.comm.arguments")
local errors = require("rille.errors")
local fp8 = require("rille.tensor.fp8")
local hops = require("rille.parallel.experts.hops")
local low_latency = require("rille.parallel.experts.low_latency")
local shapes = require("rille.tensor.shapes")
local tables = require("rille.tables")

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

--- Where this rank's tokens would go. It needs no other rank.
---@param topk_idx rille.Tensor
---@return rille.ExpertLayout
function Experts:layout(topk_idx)
  local choices, size, each = self:choices(topk_idx), self.world.size, self.local_count
  local lists, per_rank = hops.tokens_by(choices, size, function(e) return e // each + 1 end)
  local _, per_host = hops.tokens_by(choices, #self.hosts,
    function(e) return self.host_of[e // each] end)
  local _, per_expert = hops.tokens_by(choices, self.count, function(e) return e + 1 end)
  local marks = tables.repeated(false, #choices * size)
  for place, tokens in ipairs(lists) do
    for _, token in ipairs(tokens) do
      marks[token * size + place] = true
    end
  end
  return { tokens_per_rank = per_rank, tokens_per_host = per_host, tokens_per_expert = per_expert,
    is_token_in_rank = rille.tensor(marks, { dtype = "bool", device = topk_idx.device })
      :reshape(#choices, size) }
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

--- Finds the way, by sending the choices along it. Gives the choices that arrive.
local function find_route(self, topk_idx)
  local route, world = { hops = {} }, self.world
  local sources = #self.hosts > 1
    and rille.full({ #topk_idx }, world.rank, { dtype = "i64", device = topk_idx.device })
  for i, rule in ipairs(hop_rules(self)) do
    local lists, counts = hops.tokens_by(self:choices(topk_idx), world.size, rule)
    local hop = { rows = #topk_idx, picked = hops.index_of(lists, topk_idx.device):retain(),
      send_counts = counts }
    topk_idx, hop.receive_counts = hops.take(self.world, hop, topk_idx)
    route.hops[i], sources = hop, sources and hops.take(self.world, hop, sources)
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
  hops.check_rows("dispatch: x", x, handle.hops[1].rows)
  local scope <close> = rille.scope()
  for _, hop in ipairs(handle.hops) do
    x = hops.take(self.world, hop, x)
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
  hops.check_rows("dispatch: x", x, #topk_idx)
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
  local _, counts = hops.tokens_by(arrived:to_table(), self.local_count,
    function(e) return e + 1 end)
  for i, count in ipairs(counts) do
    counts[i] = count + -count % alignment
  end
  return { x = scope:keep(self:dispatch_again(x, handle)), topk_idx = scope:keep(arrived),
    scales = scales and scope:keep(self:dispatch_again(scales, handle)),
    topk_weights = scope:keep(self:dispatch_again(topk_weights, handle):where(is_own, 0)),
    tokens_per_expert = counts, handle = handle }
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
  hops.check_rows("combine: y", y, arrived)
  local scope <close> = rille.scope()
  y = handle.order and y:detach():index_select(1, handle.order:argsort()) or y
  for i = #handle.hops, 1, -1 do
    y = hops.take_back(self.world, handle.hops[i], y)
  end
  return scope:keep(y)
end

Experts.dispatch_low_latency = low_latency.dispatch
Experts.combine_low_latency = low_latency.combine

return Experts
