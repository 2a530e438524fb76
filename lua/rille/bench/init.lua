local Schema = require("rille.options.schema")
local Sweep = require("rille.bench.sweep")
local cases = require("rille.bench.cases")
local errors = require("rille.errors")
local launch = require("rille.bench.launch")

--- Benchmarks of collectives, with the flags and the output of nccl-tests.
---@class rille.bench
local M = {}

--- One size of a collective, on one rank. In place, the smaller of `input` and `output` is this
--- rank's part of the larger, or they are the same tensor.
---@class rille.BenchCase
---@field world rille.Communicator
---@field input rille.Tensor
---@field output rille.Tensor
---@field count integer The elements of a part.
---@field op? rille.Reduction
---@field root? integer
---@field is_in_place boolean

--- A recipe. It has either `calls` or `run`.
---@class rille.Collective
---@field name string
---@field summary? string
---@field calls? fun(case: rille.BenchCase): table[] The communicator's calls, for the loop in C.
--- Each is a `rille.TimedCall` whose missing fields are the case's.
---@field run? fun(case: rille.BenchCase) Does the collective in Lua.
---@field ops? string[] The reductions that it has, if it reduces.
---@field has_root? boolean
---@field sends_parts? boolean The input has a part for each rank.
---@field receives_parts? boolean The output has.
---@field source? fun(case: rille.BenchCase, part: integer): integer?, integer? The rank whose
--- input a part of the output must equal, and which part of that input: by default 0. Nil if it is
--- not written. A reduction folds all ranks, so any will do. By default, this rank's part 0.
---@field bus_factor? fun(ranks: integer): number Busbw over algbw; by default 1.
---@field traffic? fun(ranks: integer): number The share of the size that algbw counts.
---@field checks_in_place? boolean By default true.
---@field redop? string What that column says, if it does not reduce; by default "none".

local FIELDS = { "name", "summary", "calls", "run", "ops", "has_root", "sends_parts",
  "receives_parts", "source", "bus_factor", "traffic", "checks_in_place", "redop" }

--- All reductions, for a recipe's `ops`.
M.OPS = cases.OPS

--- The share of a buffer that is other ranks' parts.
---@param ranks integer
---@return number
function M.others_share(ranks)
  return (ranks - 1) / ranks
end

--- Makes the script that calls it a benchmark of a collective.
---@param recipe rille.Collective
function M.collective(recipe)
  Schema.check_fields(recipe, FIELDS, "a collective")
  if type(recipe.name) ~= "string" or (recipe.calls == nil) == (recipe.run == nil) then
    errors.fail("a collective needs a name, and either `calls` or `run`")
  end
  launch.main({
    name = recipe.name,
    summary = recipe.summary or ("Times %s, and checks its values."):format(recipe.name),
    options = cases.options,
    check = function(options) cases.check(recipe, options) end,
    measure = function(session, report) Sweep.new(recipe, session, report):run() end,
  })
end

return M
