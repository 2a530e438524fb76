-- Prompts that begin alike, as with a system prompt, share the keys and values of their common
-- start, in whole pages. The cache lasts from one call of `generate` to the next, until the weights
-- change. Its segments form a tree, in which `branches` finds a child by its first page of ids.

---@class rille.Segment
---@field branches? table<string, rille.Segment>

local MOST_TOKENS = 1 << 20

local function first_page(cache, ids, from)
  return table.concat(ids, " ", from, math.min(from + cache.PAGE_TOKENS - 1, #ids))
end

--- Finds or adds the segments that hold `ids`, and gives the last.
---@param shared { cache: rille.Cache, tokens: integer, branches: table }
---@param ids integer[]
---@return rille.Segment
local function segment_for(shared, ids)
  local branches, parent, done = shared.branches, nil, 0
  while done < #ids do
    local key, common = first_page(shared.cache, ids, done + 1), 0
    local segment = branches[key]
    if segment == nil then
      segment = shared.cache.segment(table.move(ids, done + 1, #ids, 1, {}), parent)
      segment.is_kept, segment.branches, shared.tokens = true, {}, shared.tokens + #segment.ids
    end
    while segment.ids[common + 1] and segment.ids[common + 1] == ids[done + common + 1] do
      common = common + 1
    end
    if common < #segment.ids then
      local rest = segment
      segment = assert(shared.cache:split(rest, common)) -- their first pages are equal
      segment.branches = { [first_page(shared.cache, rest.ids, 1)] = rest }
    end
    branches[key] = segment
    branches, parent, done = assert(segment.branches), segment, done + #segment.ids
  end
  return parent --[[@as rille.Segment]]
end

return rille.feature({
  name = "prefix-cache",
  summary = "Computes the common start of different prompts once",
  serves = "sampling",
  known_as = { verl = "actor_rollout_ref.rollout.enable_prefix_caching",
    mindspeed = "generate_config.enable_prefix_caching" },
  patch = function(hooks)
    local Cache, cleanup = require("rille.engine.cache"), require("rille.cleanup")
    local shared

    local function empty()
      if shared then
        shared.cache:close()
        shared = nil
      end
    end

    hooks:wrap("engine.cache", function(inner, model, options, action)
      if shared and shared.is_lent then
        return inner(model, options, action)
      end
      local is_valid = shared and shared.model == model and shared.version == model:version()
        and shared.megabytes == options.cache_mb and shared.tokens < MOST_TOKENS
      if not is_valid then
        empty()
        shared = { cache = Cache.new(model, options.cache_mb), model = model,
          version = model:version(), megabytes = options.cache_mb, tokens = 0, branches = {} }
      end
      shared.is_lent = true
      local _ <close> = cleanup(function(problem)
        shared.is_lent = false
        if problem ~= nil then
          empty() -- a pass that was cut short left pages half written
        end
      end)
      return action(shared.cache)
    end, { keeps_tensors = false })

    hooks:wrap("engine.prefix", function(inner, cache, ids)
      return shared and shared.cache == cache and segment_for(shared, ids) or inner(cache, ids)
    end, { keeps_tensors = false })

    -- Training needs the memory, and a live change between steps may alter what the model computes.
    for _, hook in ipairs({ "rl.prepare", "run.step_begin" }) do
      hooks:wrap(hook, function(inner, ...)
        empty()
        return inner(...)
      end, { keeps_tensors = false })
    end
  end,
})
