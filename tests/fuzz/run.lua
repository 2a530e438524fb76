-- Fuzzes one target, from the repository's root. A finding is kept as SEED-CASE in the folder.
package.path = "./?.lua;./?/init.lua;" .. package.path
local errors = require("rille.errors")
local fs = require("rille.fs")
local fuzzer = require("tests.fuzz.fuzzer")
local support = require("tests.support")

local USAGE = "usage: run.lua TARGET [--seconds 10 | --cases N] [--seed 1] [--replay FILE]"
local READ_AS = { seconds = tonumber, cases = math.tointeger, seed = math.tointeger,
  replay = tostring }

local name = arg[1] or errors.usage(USAGE)
local options = { seed = 1, folder = "build/fuzz/" .. name }
for i = 2, #arg, 2 do
  local key = arg[i]:match("^%-%-(.*)")
  options[key or ""] = READ_AS[key] and arg[i + 1] and READ_AS[key](arg[i + 1])
    or errors.usage(USAGE)
end
options.seconds = options.seconds or not options.cases and 10 or nil

local target = require("tests.fuzz.targets." .. name)
if options.replay then
  local input = fs.read(options.replay)
  target.seeds() -- which may prepare what `read` needs
  options.cases, options.folder = 1, options.folder .. "/replay"
  target.seeds = function() return { input } end
end
local result = fuzzer.run(target, options)
support.remove_scratch()
print(("%s: %d cases, %d accepted, %d findings, %.0f processor seconds"):format(name, result.cases,
  result.accepted, #result.findings, result.seconds))
os.exit(#result.findings == 0, true)
