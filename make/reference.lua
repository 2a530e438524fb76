-- Writes hooks.md, options.md and the last table of migrating.md, from the declarations, into the
-- folder that is its argument.
local Command = require("rille.run.command")
local Schema = require("rille.options.schema")
local feature_files = require("rille.run.feature")
local fs = require("rille.fs")
local help = require("rille.options.help")
local home = require("rille.home")
local hooks = require("rille.hooks")
local json = require("rille.json")
local launch = require("rille.run.launch")
local pipelines = require("rille.run.pipelines")

local NOTICE = "`make docs` writes this page from the declarations in the code."

local function cell(text)
  return (text:gsub("[|<*]", "\\%0"):gsub("%->", "→"))
end

local function hooks_page()
  local lines, family = { "# Hooks\n", NOTICE,
    "[Features](features.md) replace or wrap these; `rille hooks` shows who does." }, nil
  for _, name in ipairs(hooks.names()) do
    if name:match("^[^.]*") ~= family then
      family = name:match("^[^.]*")
      lines[#lines + 1] = ("\n## %s\n\n| Hook | Takes → gives |\n|---|---|"):format(family)
    end
    lines[#lines + 1] = ("| `%s` | %s |"):format(name, cell(hooks.describe(name).doc))
  end
  return lines
end

local function add_table(lines, options)
  lines[#lines + 1] = "| Option | Live | Meaning |\n|---|---|---|"
  for _, option in ipairs(options) do
    lines[#lines + 1] = ("| `%s` | %s | %s |"):format(help.term(option):gsub("|", "\\|"),
      option.live and "yes" or "", cell(help.description(option)))
  end
end

--- Runs a pipeline as far as its call of `rille.command` or `rille.run`.
local function command_of(path)
  local function intercept(run_options)
    return function(spec)
      coroutine.yield(Command.new(spec, run_options))
    end
  end
  local library = require("rille")
  library.command, library.run = intercept(nil), intercept(launch.options)
  _G.arg = {} -- this script's own are not the pipeline's
  return coroutine.wrap(assert(loadfile(path)))()
end

local function shipped_features()
  local shipped = {}
  for _, feature in ipairs(feature_files.discover()) do
    shipped[#shipped + 1] = feature_files.is_shipped(feature.path) and feature or nil
  end
  return shipped
end

local function options_page()
  local lines = { "# Options\n", NOTICE,
    "A flag `--top-p` is the recipe key `top_p`. A live option can be set in a running job.",
    "Options that read the same in several commands are listed once, under the first." }
  local first_with = {}
  for _, name in ipairs(pipelines.all()) do
    local command = command_of(pipelines.path(name))
    if command then
      lines[#lines + 1] = ("\n## rille %s\n\n%s"):format(command.name, command.spec.summary)
      for _, group in ipairs(Schema.new(command.groups, command.spec.defaults).groups) do
        local rows = {}
        add_table(rows, group)
        local text = table.concat(rows, "\n")
        lines[#lines + 1] = group.title ~= "Help" and ("\n**%s**%s"):format(group.title,
          first_with[text] and (": as for `%s`."):format(first_with[text]) or "\n\n" .. text) or nil
        first_with[text] = first_with[text] or command.name
      end
    end
  end
  for _, feature in ipairs(shipped_features()) do
    lines[#lines + 1] = ("\n## Feature %s\n"):format(feature.name)
    local switch = { name = feature.key, type = "boolean", help = feature.summary }
    switch.default, switch.live = feature.level == 0, feature.live
    add_table(lines, { switch, table.unpack(feature.declared_options) })
  end
  return lines
end

--- One tool's part of a `known_as`, as a cell.
local function their_names(names)
  names = type(names) == "string" and { names } or names or {}
  local keys, values = {}, {}
  for _, key in ipairs(json.keys(names)) do
    local ours = names[key]
    if math.type(key) then
      keys[#keys + 1] = ("`%s`"):format(ours)
    elseif ours then
      values[#values + 1] = (ours == true or ours == key) and ("`%s`"):format(key)
        or ("`%s` → `%s`"):format(key, ours)
    end
  end
  return table.concat(keys, ", ") .. (values[1] and ": " .. table.concat(values, ", ") or "")
end

local function migrating_page()
  local rows, users = {}, {}
  local function add(name, known_as, user)
    local row = known_as and (known_as.trl or known_as.verl) and ("| %s | %s | `%s` |")
      :format(their_names(known_as.trl), their_names(known_as.verl), Schema.flag(name))
    if row then
      rows[#rows + 1], users[row] = not users[row] and row or nil, users[row] or {}
      table.insert(users[row], user)
    end
  end
  local trainers = { "grpo", "ppo", "sft", "dpo", "reward-model" }
  for _, name in ipairs(trainers) do
    for _, option in ipairs(Schema.new(command_of(pipelines.path(name)).groups).list) do
      add(option.name, option.known_as, name)
    end
  end
  for _, feature in ipairs(shipped_features()) do
    add(feature.key, feature.known_as, "a feature")
    for _, option in ipairs(feature.declared_options) do
      add(option.name, option.known_as, "feature " .. feature.name)
    end
  end
  local lines = { fs.read(home .. "/docs/migrating.md"):match("^.*\n### Option names\n"),
    "`make docs` writes this table from each option's `known_as`. `dapo` and `gspo` have the",
    "options of `grpo`.\n\n| TRL | verl | rille | Where |\n|---|---|---|---|" }
  for _, row in ipairs(rows) do
    lines[#lines + 1] = ("%s %s |"):format(row,
      #users[row] == #trainers and "every trainer" or table.concat(users[row], ", "))
  end
  return lines
end

local folder = ...
fs.write(folder .. "/migrating.md", table.concat(migrating_page(), "\n") .. "\n")
fs.write(folder .. "/hooks.md", table.concat(hooks_page(), "\n") .. "\n")
fs.write(folder .. "/options.md", table.concat(options_page(), "\n") .. "\n")
