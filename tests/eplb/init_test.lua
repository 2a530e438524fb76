local eplb = require("rille.eplb")
local files = require("rille.eplb.files")
local json = require("rille.json")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

-- The example of DeepSeek's EPLB.
local LOADS = { { 90, 132, 40, 61, 104, 165, 39, 4, 73, 56, 183, 86 },
  { 20, 107, 104, 64, 19, 197, 187, 157, 172, 86, 16, 27 } }

local function slots_of(devices)
  local words = {}
  for i, device in ipairs(devices) do
    words[i] = table.concat(device, " ")
  end
  return table.concat(words, " ")
end

local function map_from_command(groups)
  local folder, halves = support.temp_path(), { ["3"] = {}, ["10"] = {} }
  for expert = 1, 12 do
    halves["3"][expert], halves["10"][expert] = LOADS[1][expert] / 2, LOADS[2][expert] / 2
  end
  files.write_loads(folder, halves, 0)
  files.write_loads(folder, halves, 1)
  local map = support.succeed({ "eplb", folder, "--devices", 8, "--slots", 16, "--nodes", 2,
    "--groups", groups })
  return files.read_map(support.temp_file(".json", map))
end

function T.test_groups_stay_on_their_nodes_as_in_the_published_example()
  local layers = map_from_command(4)
  lu.assertEquals(slots_of(layers[1]), "5 6 5 7 8 4 3 4 10 9 10 2 0 1 11 1")
  lu.assertEquals(slots_of(layers[2]), "7 10 6 8 6 11 8 9 2 4 5 1 5 0 3 1")
  lu.assertEquals({ eplb.busiest(LOADS[1], layers[1]), (eplb.busiest(LOADS[2], layers[2])) },
    { 156, 179.5 })
end

function T.test_groups_that_the_nodes_do_not_divide_are_placed_globally()
  local layers = map_from_command(3)
  lu.assertEquals(slots_of(layers[1]), "10 6 10 7 0 2 11 4 5 9 5 4 8 3 1 1")
  lu.assertEquals(slots_of(layers[2]), "1 10 2 4 5 11 5 0 6 7 6 3 8 8 9 7")
end

function T.test_one_slot_a_device_keeps_the_order()
  lu.assertEquals(eplb.place({ 1, 9, 5 }, { slots = 4, devices = 4 }),
    { { 0 }, { 1 }, { 2 }, { 1 } })
end

function T.test_sizes_and_files_that_do_not_fit_are_refused()
  support.raises("12 slots must be at least the 12 experts, and a multiple of the 8 devices",
    eplb.place, LOADS[1], { slots = 12, devices = 8 })
  support.raises("the 5 groups must divide the 12 experts", eplb.place, LOADS[1],
    { slots = 12, devices = 2, groups = 5 })
  for text, message in pairs({ ["[]"] = "an object of layers", ["{}"] = "has no loads",
    ['{"0": {"x": 1}}'] = '"x" is not the number of an expert',
    ['{"0": {"1": -1}}'] = "layer 0 gives expert 1 the count -1" }) do
    support.raises(message, files.read_loads, support.temp_file(".json", text))
  end
  for message, edit in pairs({
    ["its length as moe_layer_count"] = function(map) map.moe_layer_count = 2 end,
    ["each device_id from 0 to 1 once"] =
      function(map) map.layer_list[1].device_list[2].device_id = 0 end,
    ["all of one length"] =
      function(map) map.layer_list[1].device_list[2].device_expert = { 1 } end,
  }) do
    local map = json.decode(files.encode_map({ { { 0, 1 }, { 2, 3 } } }))
    edit(map)
    support.raises(message, files.read_map, support.temp_file(".json", json.encode(map)))
  end
end

function T.test_a_map_may_write_whole_numbers_with_a_point()
  local text = files.encode_map({ { { 0, 1 }, { 2, 3 } } }):gsub("%d+", "%0.0")
  lu.assertEquals(json.encode(files.read_map(support.temp_file(".json", text))), "[[[0,1],[2,3]]]")
end

function T.test_a_map_is_not_written_over_its_loads()
  local loads = support.temp_file(".json", "[[1, 2]]")
  support.refuse({ "eplb", loads, "--devices", 2, "--out", loads }, 2, "would be lost")
  lu.assertEquals(support.read(loads), "[[1, 2]]")
end

return T
