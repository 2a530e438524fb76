-- Lists the devices that --device can name
local device = require("rille.device")
local machine = require("rille.observe.machine")
local plural = require("rille.plural")

rille.command({
  name = "devices",
  summary = "Lists the devices that --device can name.",
  hooks = {},
})

local names, absent = device.list()
for _, name in ipairs(names) do
  local facts = {}
  if name == "cpu" then
    local total = machine.memory()
    facts[#facts + 1] = machine.processor()
    facts[#facts + 1] = device.instruction_set()
    facts[#facts + 1] = plural(device.threads(), "thread")
    facts[#facts + 1] = total and machine.size(total)
  else
    facts = { device.facts(name).model, machine.size(device.facts(name).memory) }
  end
  print(("%-7s %s"):format(name, table.concat(facts, ", ")))
end
for _, backend in ipairs(absent) do
  print(("%-7s absent: %s"):format(backend.name, backend.problem))
end
