local Mesh = require("rille.parallel.mesh")
local balance = require("rille.parallel.balance")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local hooks = require("rille.hooks")
local meeting = require("rille.ranks.meeting")
local parcels = require("rille.ranks.parcels")
local random = require("rille.random")
local tables = require("rille.tables")

--- Divides prompts, groups and samples among the ranks, and brings the results together. Each call
--- is made by all ranks, with lists of the same contents. Ranks that divide a model among them
--- are a team, and get the same share.
---@class rille.parallel.sharing
---@field is_divided boolean This rank is at work on its share, which no call divides again.
local M = { is_divided = false }

--- The rank that drew a group or a sample.
local homes = setmetatable({}, { __mode = "k" })

---@param is_sampling? boolean
---@return rille.Teams
local function teams_of(is_sampling)
  local mesh = is_sampling and Mesh.sampling or Mesh.current
  return (mesh or Mesh.new({}, meeting.comm.size, meeting.comm.rank)):teams(is_sampling)
end

--- One value for each team, from a list with every rank's.
---@generic T
---@param values T[]
---@param teams? rille.Teams By default those of training.
---@return T[]
function M.by_team(values, teams)
  local list = {}
  teams = teams or teams_of()
  for team = 0, teams.count - 1 do
    list[team + 1] = values[teams.speakers[team] + 1]
  end
  return list
end

--- How many teams sample, and whether this rank speaks for its own.
---@return integer, boolean
function M.samplers()
  if not meeting.comm then
    return 1, true
  end
  local teams, rank = teams_of(true), meeting.comm.rank
  return teams.count, teams.speakers[teams.of[rank]] == rank
end

local function on_share(work, share)
  local _ <close> = cleanup(function() M.is_divided = false end)
  M.is_divided = true
  return #share > 0 and work(share) or {}
end

local function digest_of(items, digest)
  for _, item in ipairs(items) do
    for _, ids in ipairs({ item.prompt_ids or {}, item.ids or {} }) do
      for _, id in ipairs(ids) do
        digest = digest * 1000003 + id
      end
      digest = digest * 31 + 1
    end
    digest = digest_of(type(item.samples) == "table" and item.samples or {}, digest)
  end
  return digest
end

--- The first rank whose list has other tokens than rank 0's, if there is one.
local function dissenter(items, what)
  local digests = meeting.gather("the sharing of " .. what, digest_of(items, 0))
  for place, digest in ipairs(digests) do
    if digest ~= digests[1] then
      return place - 1
    end
  end
end

--- Shares of lists that differ would leave some items out, and take others twice.
local function check_agreement(items, what)
  local rank = dissenter(items, what)
  if rank then
    errors.fail("rank %d has other %s than rank 0: every rank needs the same data, and a patch "
      .. "must choose the same on each, so draw from run.random", rank, what)
  end
end

--- Ends some work on shares, and gives every rank's value. The ranks have drawn different amounts
--- from the run's random streams, so all go on from rank 0's.
---@param place string
---@param value? any
---@return any[]
function M.rejoin(place, value)
  local stream, given = hooks.run and hooks.run.random or random.default, {}
  local all = meeting.gather(place,
    { value = value, run = stream:state(), default = random.default:state() })
  stream:load_state(all[1].run)
  random.default:load_state(all[1].default)
  for i, each in ipairs(all) do
    given[i] = each.value
  end
  return given
end

local function own_of(items, ranks, teams)
  local own, here = {}, teams and teams.of[meeting.comm.rank] or meeting.comm.rank
  for i, item in ipairs(items) do
    own[#own + 1] = ranks[i] == here and item or nil
  end
  return own
end

--- The ranks' lists as one, in the order of the items that they were made for.
local function interleaved(lists, ranks)
  local all, taken = {}, {}
  for i, rank in ipairs(ranks) do
    taken[rank] = (taken[rank] or 0) + 1
    all[i] = lists[rank + 1][taken[rank]]
  end
  return all
end

--- Adjacent samples of one prompt are computed together, so they make one piece.
local function pieces_of(items)
  local pieces = {}
  for i, item in ipairs(items) do
    local last = pieces[#pieces]
    if last and item.ids and rawequal(item.prompt_ids, items[i - 1].prompt_ids) then
      last.last = i
    else
      pieces[#pieces + 1] = { first = i, last = i }
    end
  end
  return pieces
end

local function size_of(piece, items)
  local size = items[piece.first].tokens or #(items[piece.first].prompt_ids or { 0 })
  for i = piece.first, piece.last do
    size = size + #(items[i].ids or {})
  end
  return size
end

--- Each item's team. A piece that is more than a team's fair share is halved.
local function ranks_of(items, teams)
  local pieces, sizes, piece_homes, total = pieces_of(items), {}, {}, 0
  for _, piece in ipairs(pieces) do
    total = total + size_of(piece, items)
  end
  for i, piece in ipairs(pieces) do
    while piece.last > piece.first and size_of(piece, items) > total / teams.count do
      local middle = (piece.first + piece.last) // 2
      pieces[#pieces + 1], piece.last = { first = middle + 1, last = piece.last }, middle
    end
    sizes[i], piece_homes[i] = size_of(piece, items), teams.of[homes[items[piece.first]]]
  end
  local ranks = {}
  for i, rank in ipairs(balance.even_out(sizes, piece_homes, teams.count)) do
    for item = pieces[i].first, pieces[i].last do
      ranks[item] = rank
    end
  end
  return ranks
end

--- This rank's share of some samples, or of examples with their `tokens`. The shares have about as
--- many tokens each.
---@generic T
---@param items T[]
---@return T[]
function M.share(items)
  if M.is_divided then
    return items
  end
  check_agreement(items, "samples")
  local teams = teams_of()
  return own_of(items, ranks_of(items, teams), teams)
end

--- Calls `work` on this rank's share, and gives every rank the results of all items.
---@generic T
---@param items T[]
---@param work fun(share: T[]): any[] Gives plain data for each item.
---@return any[]
function M.spread(items, work)
  -- Lists that differ, as in rl.prepare, are shares already.
  if M.is_divided or not meeting.comm or dissenter(items, "work") then
    return work(items)
  end
  local teams = teams_of()
  local ranks = ranks_of(items, teams)
  local results = on_share(work, own_of(items, ranks, teams))
  return interleaved(M.by_team(M.rejoin("the results of shared work", results), teams), ranks)
end

--- Equal prompts go to one rank, which numbers their samples as a single rank would.
local function ranks_of_prompts(prompts, teams)
  local kinds, sizes, kind_of, ranks = {}, {}, {}, {}
  for i, prompt in ipairs(prompts) do
    local key = table.concat(require("rille.engine.image_tokens").marked_ids(prompt), " ")
    kinds[key] = kinds[key] or #sizes + 1
    -- Their samples' lengths are unknown, so the number of prompts matters most.
    sizes[kinds[key]] = (sizes[kinds[key]] or 0) + 1 + #prompt.prompt_ids / 1e6
    kind_of[i] = kinds[key]
  end
  local dealt = balance.deal(sizes, balance.idle(teams.count))
  for i, kind in ipairs(kind_of) do
    ranks[i] = dealt[kind]
  end
  return ranks
end

--- Samples for this rank's share of the prompts, and gives every rank all groups. Fields that are
--- no plain data stay with the rank that drew the sample.
---@param prompts table[]
---@param drawn table<integer, integer> How many samples each prompt has had; kept equal on all.
---@param rollout fun(prompts: table[]): rille.Group[]
---@return rille.Group[]
function M.sample(prompts, drawn, rollout)
  if M.is_divided or not meeting.comm then
    return rollout(prompts)
  end
  check_agreement(prompts, "prompts")
  local teams, rank, before, packed = teams_of(true), meeting.comm.rank, {}, {}
  local ranks = ranks_of_prompts(prompts, teams)
  local own_prompts = own_of(prompts, ranks, teams)
  for i, prompt in ipairs(own_prompts) do
    before[i] = tables.merged(prompt)
  end
  local own = on_share(rollout, own_prompts)
  if #own ~= #own_prompts then
    errors.fail("on several ranks, the hook rl.rollout must give one group for "
      .. "each prompt, not %d for %d", #own, #own_prompts)
  end
  for i, group in ipairs(teams.speakers[teams.of[rank]] == rank and own or {}) do
    packed[i] = parcels.pack_group(group, before[i])
  end
  local all, lists = M.rejoin("the end of sampling", { groups = packed, drawn = drawn }), {}
  for i, other in ipairs(all) do
    lists[i] = i == rank + 1 and own or other.groups
    for key, count in pairs(other.drawn) do
      drawn[key] = math.max(count, drawn[key] or 0)
    end
  end
  local groups = interleaved(M.by_team(lists, teams), ranks)
  for i, group in ipairs(groups) do
    local home = teams.speakers[ranks[i]]
    groups[i] = home == rank and group or parcels.unpack_group(group, prompts[i])
    homes[groups[i]] = home
    for _, sample in ipairs(groups[i].samples) do
      homes[sample] = home
    end
  end
  return groups
end

--- As `sample`, and a team's speaker alone scores its groups.
---@param prompts table[]
---@param drawn table<integer, integer>
---@param score? fun(groups: rille.Group[])
---@param evaluate fun(prompts: table[], score: function): rille.Group[]
---@return rille.Group[]
function M.evaluate(prompts, drawn, score, evaluate)
  return M.sample(prompts, drawn, function(own)
    local is_scorer = score and select(2, M.samplers())
    return evaluate(own, function(groups)
      return is_scorer and meeting.apart(assert(score), groups)
    end)
  end)
end

--- Has each rank score the groups that it drew, and gives every rank what that changed in them.
---@param groups rille.Group[]
---@param score fun(groups: rille.Group[])
function M.score(groups, score)
  if M.is_divided then
    return score(groups)
  end
  check_agreement(groups, "groups")
  local sizes, placed = {}, {}
  for i, group in ipairs(groups) do
    sizes[i], placed[i] = #group.samples, homes[group]
  end
  local ranks = balance.deal(sizes, balance.idle(meeting.comm.size), placed)
  local own = on_share(function(share) return meeting.apart(parcels.changes_of, share, score) end,
    own_of(groups, ranks))
  for i, changes in ipairs(interleaved(M.rejoin("the end of scoring", own), ranks)) do
    if ranks[i] ~= meeting.comm.rank then
      parcels.apply_to_group(groups[i], changes)
    end
  end
end

return M
