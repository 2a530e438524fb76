local errors = require("rille.errors")
local json = require("rille.json")
local tables = require("rille.tables")
local values = require("rille.comm.values")

--- Groups and samples on their way to other ranks. Only plain fields travel, and none that the
--- receiver can take from a record that it has already.
---@class rille.ranks.parcels
local M = {}

--- The fields of one record.
---@class rille.Parcel
---@field fields table<any, any>
---@field same any[] The keys whose values the receiver has.
---@field samples? rille.Parcel[] Of a group.

local MAX_DEPTH = 32

--- A sample has these of its prompt, on every rank, and they may be large.
local OF_THE_PROMPT = { prompt_ids = true, images = true, row = true, answer = true }

local function is_plain(value, depth)
  if type(value) ~= "table" then
    return type(value) ~= "function" and type(value) ~= "userdata" and type(value) ~= "thread"
  end
  for key, item in pairs(depth < MAX_DEPTH and value or {}) do
    if type(key) == "table" or not is_plain(key, depth)
      or type(item) ~= "number" and not is_plain(item, depth + 1) then
      return false
    end
  end
  return depth < MAX_DEPTH
end

local function pack(record, known, is_intact)
  local parcel = { fields = {}, same = {} }
  for _, key in ipairs(json.keys(record)) do
    local value = record[key]
    if key ~= "samples" and rawequal(value, known[key]) and (not is_intact or is_intact(key)) then
      table.insert(parcel.same, key)
    elseif key ~= "samples" and is_plain(value, 0) then
      parcel.fields[key] = value
    end
  end
  return parcel
end

local function unpack(parcel, known)
  for _, key in ipairs(parcel.same) do
    parcel.fields[key] = known[key]
  end
  return parcel.fields
end

--- A group that was sampled here, or a prompt that is still to be.
---@param group rille.Group
---@param prompt table As it was before sampling.
---@return rille.Parcel
function M.pack_group(group, prompt)
  local parcel = pack(group, prompt)
  parcel.samples = group.samples and {}
  for i, sample in ipairs(group.samples or {}) do
    parcel.samples[i] = pack(sample, group)
  end
  return parcel
end

--- A group that another rank sampled.
---@param parcel rille.Parcel
---@param prompt table
---@return rille.Group
function M.unpack_group(parcel, prompt)
  local group = unpack(parcel, prompt)
  group.samples = parcel.samples and {}
  for i, sample in ipairs(parcel.samples or {}) do
    group.samples[i] = unpack(sample, group)
  end
  return group
end

local function contents_of(value)
  return type(value) == "table" and is_plain(value, 0) and values.encode(value) or nil
end

--- Gives a function that packs what has changed in a record since this call, inside its tables too.
---@param record table
---@return fun(): rille.Parcel
function M.watch(record)
  local before, contents = tables.merged(record), {}
  for key, value in pairs(record) do
    contents[key] = key ~= "samples" and not OF_THE_PROMPT[key] and contents_of(value) or nil
  end
  return function()
    return pack(record, before, function(key)
      return not contents[key] or contents[key] == contents_of(record[key])
    end)
  end
end

--- Makes the changes that another rank has watched.
---@param record table
---@param parcel rille.Parcel
function M.apply(record, parcel)
  local fields = unpack(parcel, record)
  for key in pairs(record) do
    record[key] = key == "samples" and record[key] or nil
  end
  for key, value in pairs(fields) do
    record[key] = value
  end
end

--- A group and its samples, as one list.
local function records_of(group)
  return table.move(group.samples, 1, #group.samples, 2, { group })
end

--- Scores some groups, and gives for each the changes to its records.
---@param groups rille.Group[]
---@param score fun(groups: rille.Group[])
---@return rille.Parcel[][]
function M.changes_of(groups, score)
  local watches, changes = {}, {}
  for i, group in ipairs(groups) do
    watches[i] = {}
    for place, record in ipairs(records_of(group)) do
      watches[i][place] = { record = record, changes = M.watch(record) }
    end
  end
  score(groups)
  for i, group in ipairs(groups) do
    local records = records_of(group)
    changes[i] = {}
    for place, watch in ipairs(watches[i]) do
      if #records ~= #watches[i] or records[place] ~= watch.record then
        errors.fail("on several ranks or on workers, a replacement of rl.reward cannot add, drop "
          .. "or move samples; a wrapper can")
      end
      changes[i][place] = watch.changes()
    end
  end
  return changes
end

--- Makes in a group what `changes_of` gave for it elsewhere.
---@param group rille.Group
---@param changes rille.Parcel[]
function M.apply_to_group(group, changes)
  for place, record in ipairs(records_of(group)) do
    M.apply(record, changes[place])
  end
end

return M
