local feature_files = require("rille.run.feature")
local fs = require("rille.fs")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local folder

-- Prints the features that are on, and `size`.
local COMMAND = [[
local options, command = rille.command({ name = "tool", hooks = { "tool", "op" },
  options = { { { name = "size", default = 1 }, { name = "mode", choices = { "a" } } } },
  check = function(options) return options.size > 9 and "--size is too large" or nil end })
for _, feature in ipairs(command.plan.on) do io.write(feature.name, " ") end
io.write(("%g"):format(options.size))]]

function T.setUp()
  folder = support.temp_path()
  fs.make_folder(folder .. "/deep")
end

local function install(name, fields)
  return runs.feature(name, fields, ("%s/deep/%s.lua"):format(folder, name))
end

local function launch(arguments)
  return support.rille(arguments, { RILLE_PATH = folder })
end

local function tool(...)
  local result = launch({ "-e", COMMAND, ... })
  lu.assertEquals(result.code, 0, result.stderr)
  return result.stdout, result.stderr
end

local function refused(part, ...)
  local result = launch({ "-e", COMMAND, ... })
  lu.assertEquals(result.code, 2, result.stderr)
  lu.assertStrContains(result.stderr, part)
end

function T.test_flags_levels_and_an_own_test_decide_what_is_on()
  install("base", "level = 0")
  install("fast", "level = 1")
  install("fancy", "")
  install("wide",
    "options = { width = { default = 0 } }, is_needed = function(c) return c.width end")
  lu.assertEquals(tool(), "base 1")
  lu.assertEquals(tool("--no-base", "--fancy", "--width=2"), "fancy wide 1")
  lu.assertEquals(tool("--width=0"), "base 1")
  local on, log = tool("--fast", "--fancy", "--optimization-level=1")
  lu.assertEquals(on, "base fast 1")
  lu.assertStrContains(log, "fancy is off: it needs --optimization-level 2")
  local listing = launch({ "features", "--fast" }).stdout:gsub(" +", " ")
  lu.assertStrContains(listing, "fast on\n")
  lu.assertStrContains(listing, "fancy off: --fancy is not given\n")
end

function T.test_the_phases_come_in_order_around_the_commands_check()
  install("big", [[
    early_patch = function() io.write("early ") end,
    pre_validate = function(c) c.kept, c.size = c.size, 1 io.write("pre ") end,
    post_validate = function(c) c.size = c.kept io.write("post ") end,
    validate = function(c) io.write("validate ") return c.size > 99 and "too big" or nil end,
    patch = function() io.write("patch ") end]])
  refused("--size is too large", "--size=10")
  lu.assertEquals(tool("--big", "--size=10"), "early pre post validate patch big 10")
  refused("big: too big", "--big", "--size=100")
end

function T.test_requires_and_conflicts()
  install("first", "requires = { 'second' }, conflicts = { 'mode', 'not-installed' }")
  install("second", "")
  install("typo", "conflicts = { 'secnod' }")
  refused("first requires second", "--first")
  refused("first and mode are incompatible", "--first", "--second", "--mode=a")
  refused("did you mean second?", "--typo")
  lu.assertStrContains(select(2, tool("--first", "--second")), "warning")
end

function T.test_a_feature_is_refused_by_a_command_that_it_does_not_serve()
  install("trains", "serves = 'training'")
  install("samples", "serves = 'sampling'")
  install("rolls", "serves = 'rollouts'")
  refused("trains: this command trains nothing", "--trains")
  refused("samples: it changes only sampling", "--samples")
  refused("rolls: it serves only trainers that sample", "--rolls")
  lu.assertNotStrContains(tool("--help"), "Feature trains")
  support.refuse({ "score", "--model=M", "--data=D", "--balance-loss" }, 2, "trains nothing")
  lu.assertEquals(launch({ "features", "--trains", "--samples", "--lora" }).code, 0)
  support.refuse({ "features", "--feature", runs.feature("odd", "serves = 'tea'") }, 1,
    "rollouts or sampling or training, not tea")
end

function T.test_a_setting_of_a_feature_that_is_off_is_refused()
  install("clip", "summary = 'Clips', adds_choices = { mode = { 'b' } },"
    .. "options = { clip_high = { type = 'number', default = 0.28, help = 'Upper range' } }")
  refused("--clip-high belongs to the feature clip, which is off", "--clip-high=1")
  refused("--mode belongs to the feature clip", "--mode=b")
  refused("did you mean --clip-high?", "--clip", "--clip-hihg=1")
  lu.assertEquals(tool("--clip", "--mode=b", "--clip-high=1"), "clip 1")
  lu.assertStrContains(tool("--help"):gsub(" +", " "),
    "Feature clip:\n --clip Clips\n --clip-high X Upper range (default 0.28)\n")
  local recipe = support.temp_file(".yaml", ("pipeline: %s\nclip: true\nclip_high: 1\n")
    :format(support.temp_file(".lua", COMMAND)))
  lu.assertEquals(launch({ "run", recipe, "--no-clip" }).stdout, "1")
end

function T.test_a_feature_whose_hooks_are_never_called_is_neither_offered_nor_accepted()
  install("logger", runs.before("run.step_end", ""))
  lu.assertNotStrContains(tool("--help"), "logger")
  refused("logger would do nothing: tool never calls run.step_end", "--logger")
  local idle = runs.feature("idle", [[patch = function(hooks)
    hooks.declare("idle.hook", "Is never called", function() end)
    hooks:wrap("idle.hook", print) end]])
  local _, log = support.succeed(runs.walk(support.temp_path(), "--feature", idle))
  lu.assertStrContains(log, "idle did nothing: this run never called idle.hook")
end

function T.test_a_search_runs_only_features_and_survives_a_broken_one()
  support.write(folder .. "/script.lua", "os.exit(7)")
  local broken = install("broken", "pach = print")
  lu.assertStrContains(select(2, tool()), "skipped a feature: " .. broken)
  refused("unknown field pach; did you mean patch?", "--broken")
end

function T.test_the_users_own_feature_takes_the_name_and_the_flags()
  install("clip", "options = { high = { default = 1 } }")
  local copy = runs.feature("copy", "options = { high = { default = 2 } }")
  lu.assertEquals(tool("--feature", copy, "--high=3"), "copy 1")
  refused("--high is taken by the feature copy", "--feature", copy, "--clip")
  lu.assertEquals(tool("--feature", runs.feature("clip", "level = 1")), "clip 1")
  refused("--size is taken by tool", "--feature", runs.feature("f", "options = { size = {} }"))
  local of_others = runs.feature("others", "options = { prompt = {}, model = {}, steps = {} }")
  lu.assertEquals(tool("--feature", of_others, "--prompt=Hi"), "others 1")
end

function T.test_faults_in_a_file_name_its_line()
  local typo = runs.feature("typo", runs.before("run.step_ned", ""))
  support.refuse({ "features", "--feature", typo }, 1, typo .. ":2:", "did you mean run.step_end?")
  for fields, cause in pairs({ ["pach = print"] = "a feature has an unknown field pach",
    ["options = { n = { type = 'int' } }"] = "the option n needs a type" }) do
    local path = support.temp_file(".lua",
      ("\u{feff}-- A\r\n\r\nreturn rille.feature({\r\n name = 'a', %s\r\n})"):format(fields))
    support.refuse({ "features", "--feature", path }, 1, ("rille: %s:3: %s"):format(path, cause))
  end
  local plain = support.temp_file(".lua", "return { name = 'x' }")
  support.refuse({ "features", "--feature", plain }, 1, plain, "rille.feature(")
end

function T.test_a_wrapper_is_not_named_for_an_error_inside_what_it_wraps()
  local wrapper = runs.feature("wrapper", [[patch = function(hooks)
    hooks.declare("tool.read", "path -> text", rille.fs.read)
    hooks:wrap("tool.read", function(rest, path) return #rest(path) end) end]])
  local result = launch({ "-e", "rille.command({}) rille.hooks.call('tool.read', '/absent')",
    "--feature", wrapper })
  lu.assertStrContains(result.stderr, "rille: cannot read /absent")
end

function T.test_patches_are_listed_with_their_owner_and_line()
  local replace = "patch = function(hooks) hooks:replace('run.start', function() end) end"
  local first, second = runs.feature("first", replace), runs.feature("second", replace)
  support.refuse({ "hooks", "--feature", first, "--feature", second }, 2, first, second,
    "run.start")
  local listing, log = support.succeed({ "hooks", "run.start", "--feature", first })
  lu.assertStrContains(listing:gsub("%s+", " "), ("replaced by first (%s:2)"):format(first))
  lu.assertStrContains(log, ("first replaces run.start (%s:2)"):format(first))
end

function T.test_shipped_features_load_and_the_library_names_none()
  local listing = support.succeed({ "features" })
  lu.assertNotStrContains(listing, "is taken by")
  for _, feature in ipairs(feature_files.discover()) do
    lu.assertNil(feature.problem)
    local pattern = ("(--|[\"'])(%s|%s)($|[\"' ])"):format(feature.name, feature.key)
    local search <close> = assert(io.popen("grep -rnE lua host -e " .. support.quote(pattern)))
    lu.assertEquals(search:read("a"), "")
  end
end

-- tools/ is handed its feature's options as its settings, and released.lua those of older features.
-- In these others, a name means something else: one of a template's arguments, a cluster's
-- variables, or a field of PEFT's config.
local NAMESAKES = { "^lua/rille/tools/", "^lua/rille/released%.lua", "^lua/rille/text/.*tools",
  "^lua/rille/cluster/.*env", "^lua/rille/models/.*lora_alpha" }

function T.test_the_library_reads_no_option_of_a_shipped_feature()
  local keys, found = {}, {}
  for _, feature in ipairs(feature_files.discover()) do
    keys[#keys + 1] = feature.key
    for _, option in ipairs(feature.declared_options) do
      keys[#keys + 1] = option.name
    end
  end
  local pattern = ([[(options|config|values|flagged)(\.|\[")(KEY)\b|:set\("(KEY)"]]
    .. [[|\.\. "_(parallel|workers)"]]):gsub("KEY", table.concat(keys, "|"))
  local search <close> = assert(io.popen("grep -rnE lua -e " .. support.quote(pattern)))
  local namesakes = 0
  for line in search:lines() do
    local is_namesake = false
    for _, namesake in ipairs(NAMESAKES) do
      is_namesake = is_namesake or line:find(namesake) ~= nil
    end
    found[#found + 1], namesakes = not is_namesake and line or nil,
      namesakes + (is_namesake and 1 or 0)
  end
  lu.assertEquals(found, {})
  lu.assertTrue(namesakes > 0, "the search finds nothing at all")
end

return T
