-- The readers of what users write, past each limit and just below it.
local fs = require("rille.fs")
local limits = require("tests.support.limits")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local ROWS = 'local rows = require("rille.data").open(...) rows:check() return #rows'
local SERIES = 'return require("rille.series.csv").read(...).values:size(2)'
local HOSTS = 'return #require("rille.ranks.hosts").read(...)'
local SWITCHES = 'require("rille.cluster.topology").read_switches(...)'
local YAML = 'require("rille.yaml").read(...)'

-- It takes no room on the disk.
local function gigabyte(suffix, start)
  local path = support.temp_file(suffix, start or "")
  fs.truncate(path, 1 << 30)
  return path
end

local function table_of(columns)
  local names = {}
  for i = 1, columns do
    names[i] = "c" .. i
  end
  return support.temp_file(".csv", table.concat(names, ",") .. "\n" .. ("7"):rep(columns, ","))
end

function T.test_a_row_of_a_gigabyte()
  limits.refused(":2: a row is over the limit", ROWS, gigabyte(".csv", "prompt\n"))
end

function T.test_a_million_columns()
  local path = support.temp_file(".csv", ("a"):rep(1e6, ",") .. "\n" .. ("1"):rep(1e6, ","))
  limits.refused(":1: the row has more than the limit of 100000 cells", ROWS, path)
  limits.refused(":1: the row has more than the limit of 100000 cells", SERIES, path)
  path = table_of(10000)
  lu.assertEquals({ limits.accepted(ROWS, path), limits.accepted(SERIES, path) }, { "1", "10000" })
end

function T.test_a_quote_that_is_never_closed()
  limits.refused(":2: a quote opens a cell and is not closed within the limit", ROWS,
    gigabyte(".csv", 'prompt\n"' .. ("\n"):rep(600000)))
end

function T.test_small_files_that_have_no_end()
  for _, code in ipairs({ HOSTS, SWITCHES, YAML, 'require("rille.cluster.templates").read(...)',
    'require("rille.text.template_file")(...)', 'require("rille.eplb.files").read_loads(...)' }) do
    limits.refused("may hold at most", code, "/dev/zero")
  end
end

function T.test_deep_yaml_and_aliases_that_multiply()
  limits.refused("deeper than 64", YAML, support.temp_file(".yaml", ("- "):rep(2e6)))
  local lines = { "a0: &a0 {x: 1}" }
  for i = 1, 30 do
    lines[i + 1] = ("a%d: &a%d {<<: [%s]}"):format(i, i, ("*a" .. i - 1):rep(9, ", "))
  end
  limits.refused("too large", YAML, support.temp_file(".yaml", table.concat(lines, "\n")))
end

function T.test_ranges_of_hosts()
  limits.refused("more than 100000 hosts", HOSTS, support.temp_file("", "n[1-999999999]"))
  limits.refused(":2: the list has more than 100000", SWITCHES,
    support.temp_file("", ("n[1-50001] leaf\n"):rep(1e5)))
  lu.assertEquals(limits.accepted(HOSTS, support.temp_file("", "n[1-50000]" .. ("[1]"):rep(240))),
    "50000")
end

function T.test_loads_that_name_few_experts_of_very_many()
  local layers = {}
  for i = 1, 16000 do
    layers[i] = ('"%d": {"16000": 1}'):format(i)
  end
  limits.refused("over the limit", 'require("rille.eplb.files").read_loads(...)',
    support.temp_file(".json", "{" .. table.concat(layers, ",") .. "}"))
end

return T
