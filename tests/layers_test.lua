-- Holds the code to the order of layers that docs/architecture.md gives.
local fs = require("rille.fs")
local lu = require("luaunit")
local renamed = require("rille.renamed")
local tables = require("rille.tables")
local T = {}

-- The place of each name in the page's table of a folder, from the top.
local function places_in(root)
  local rows = fs.read("docs/architecture.md"):match("| In `" .. root .. "/` |.-\n(.-\n)\n")
  local places, place = {}, 0
  for cell in rows:gmatch("\n|([^|]*)") do
    for joint, name in cell:gmatch("(%+?) `([^`]*)`") do
      place = place + (joint == "" and 1 or 0)
      places[name:gsub("/$", "")] = place
    end
  end
  return places
end

-- Calls `action(path, text)` for each file under a folder.
local function each_file(folder, action)
  for _, name in ipairs(fs.list(folder)) do
    local path = folder .. "/" .. name
    if fs.is_folder(path) then
      each_file(path, action)
    else
      action(path, fs.read(path))
    end
  end
end

-- Where the files under `root` break its order. `uses(text)` lists the paths that one uses.
local function breaches(root, uses)
  local places, found = places_in(root), {}
  local function place_of(path)
    return places[path] or places[path:match("^[%w_]*")]
  end
  each_file(root, function(path, text)
    local own = path:sub(#root + 2)
    if own ~= "init.lua" and own ~= "main.c" then
      found[#found + 1] = not place_of(own) and path .. " is in no layer" or nil
      for _, used in ipairs(place_of(own) and uses(text) or {}) do
        local is_above = (place_of(used) or 0) < place_of(own)
        found[#found + 1] = is_above and path .. " uses " .. used or nil
      end
    end
  end)
  return found
end

local function matches(text, pattern)
  local list = {}
  for match in text:gmatch(pattern) do
    list[#list + 1] = match
  end
  return list
end

function T.test_the_library_requires_only_lower_layers()
  lu.assertEquals(breaches("lua/rille", function(text)
    local calls_run = text:find('require%("rille"%)%.run%(')
      or text:find('require%("rille"%)%.command%(')
    return tables.append(matches(text, 'require[(, ]+"rille%.([%w_.]+)'), { calls_run and "run" })
  end), {})
end

function T.test_the_host_includes_only_lower_layers()
  lu.assertEquals(breaches("host", function(text)
    local sees_lua = text:find("#include <lua") or text:find("#include <lauxlib")
    return tables.append(matches(text, '#include "[./]*(%l+/[^"]*)'), { sees_lua and "bind" })
  end), {})
end

function T.test_each_layer_of_the_page_exists()
  for _, root in ipairs({ "lua/rille", "host" }) do
    for name in pairs(places_in(root)) do
      local path = root .. "/" .. name
      lu.assertTrue(fs.exists(path) or fs.exists(path .. ".lua") or name == "home", path)
    end
  end
end

function T.test_nothing_asks_for_a_module_by_its_old_name()
  for _, root in ipairs({ "lua", "features", "pipelines" }) do
    each_file(root, function(path, text)
      for name in text:gmatch('require%("([%w_.]+)"') do
        lu.assertNil(renamed[name], path)
      end
    end)
  end
end

return T
