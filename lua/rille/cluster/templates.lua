local Schema = require("rille.options.schema")
local errors = require("rille.errors")
local explain = require("rille.explain")
local job = require("rille.cluster.job")
local json = require("rille.json")
local plain_text = require("rille.plain_text")

--- Templates: small Lua files that each give a `rille.Job`. The built-in ones are run from the very
--- text that is exported.
---@class rille.cluster.templates
local M = {}

---@class rille.Template
---@field name string
---@field description string
---@field arguments string Those of `rille bench`.
---@field variable? string A line of its environment.

local TEXT = [[
-- %s
-- Run a copy with: rille cluster template -u FILE --fire
return {
  environment = { -- set for every rank
    %s,
  },
  -- ranks_per_host = 8, -- by default the hostfile's slots, or else 8
  mpirun = {}, -- further arguments of mpirun
  command = { "rille", "bench", %s },
}
]]

local SWEEP = " -b 8 -e 2G -f 2"

--- The built-in templates.
---@type rille.Template[]
M.all = {}

local function add(name, description, arguments, variable)
  M.all[#M.all + 1] = { name = name .. ".txt", description = description, arguments = arguments,
    variable = variable }
end

for _, collective in ipairs(job.COLLECTIVES) do
  add("mpirun_nccl_perf_" .. collective, collective .. " across the hosts, from 8 bytes to 2G",
    collective .. SWEEP)
end
for _, collective in ipairs({ "all_reduce", "alltoall" }) do
  add("partition/mpirun_nccl_perf_" .. collective,
    collective .. " at 2G only, for the search for slow hosts", collective .. " -b 2G -e 2G")
end
add("deepep_test_normal", "Expert dispatch across the hosts, for throughput",
  "dispatch --mode normal")
add("deepep_test_ll", "Expert dispatch across the hosts, for low latency",
  "dispatch --mode low-latency")
add("mpirun_bccl_perf", "all_reduce on BCCL, or on the NCCL-compatible library in --library",
  "all_reduce" .. SWEEP .. " --backend nccl", 'RILLE_NCCL_LIBRARY = "libbccl.so"')
add("torchrun_aick_perf_ring", "A ring in which each rank sends to the next; mpirun starts it",
  "sendrecv" .. SWEEP)

local function stem_of(name)
  return (name:gsub("%.txt$", ""):gsub("%.lua$", ""))
end

--- The built-in template of a name, which may end in .txt, in .lua or in neither.
---@param name string
---@return rille.Template
function M.find(name)
  local stems = {}
  for i, template in ipairs(M.all) do
    stems[i] = stem_of(template.name)
    if stems[i] == stem_of(name) then
      return template
    end
  end
  local hint = require("rille.suggest")(stem_of(name), stems)
  hint = hint ~= "" and hint or "; rille cluster template -l lists them"
  error(errors.new(2, ("there is no template %s%s"):format(name, hint)))
end

--- A built-in template's text.
---@param template rille.Template
---@return string
function M.text(template)
  return TEXT:format(template.description, template.variable or '-- NCCL_DEBUG = "WARN"',
    template.arguments:gsub("%S+", '"%0",'):sub(1, -2))
end

local function is_word(value)
  return math.type(value) or type(value) == "string" and not value:find("\0", 1, true)
end

local function is_word_list(list)
  for key, value in pairs(type(list) == "table" and list or { false }) do
    if not (is_word(value) and math.type(key) == "integer" and (key == 1 or list[key - 1])) then
      return false
    end
  end
  return true
end

local function check(given, source)
  Schema.check_fields(given, { "command", "environment", "ranks_per_host", "mpirun" }, source)
  local ranks = given.ranks_per_host or 1
  local has_command = is_word_list(given.command) and given.command[1]
  if not (has_command and is_word_list(given.mpirun or {})) then
    errors.fail('%s: command and mpirun must be lists of words, as in { "rille", "bench" }', source)
  elseif math.type(ranks) ~= "integer" or ranks < 1 then
    errors.fail("%s: ranks_per_host must be a whole number above 0", source)
  end
  local environment = given.environment or {}
  for _, name in ipairs(type(environment) == "table" and json.keys(environment) or { 1 }) do
    if not (tostring(name):find("^[%a_][%w_]*$") and is_word(environment[name])) then
      errors.fail('%s: the environment holds variables, as in { NCCL_DEBUG = "WARN" }', source)
    end
  end
end

--- An unquoted word would be nil, and its variable would silently not be set.
local function strict_globals()
  return setmetatable({}, { __index = function(_, name)
    return _G[name] or error(('%s is not defined; put text in quotes: "%s"'):format(name, name), 2)
  end })
end

--- The job that a template's text gives.
---@param text string
---@param source string Names it in messages.
---@return rille.Job
function M.load(text, source)
  local ok, chunk = pcall(explain.compile, text, source, nil, strict_globals())
  if not ok then
    errors.fail("%s; a template is Lua, as rille cluster template -t NAME shows", chunk)
  end
  local given = chunk()
  if type(given) ~= "table" then
    errors.fail("%s must return a table, as rille cluster template -t NAME shows", source)
  end
  check(given, source)
  return given
end

--- The job of a built-in template.
---@param name string
---@return rille.Job
function M.built_in(name)
  return M.load(M.text(M.find(name)), name)
end

--- The job of a user's file.
---@param path string
---@return rille.Job
function M.read(path)
  return M.load(plain_text.read(path), path)
end

return M
