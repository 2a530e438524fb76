-- Lists the devices that --device can name
local device = require("rille.device")
local machine = require("rille.observe.machine")

rille.command({
  name = "devices",
  summary = "Lists the devices that --device can name.",
  hooks = {},
})

for _, name in ipairs(device.list()) do
  local facts = {}
  if name == "cpu" then
    local total = machine.memory()
    facts[#facts + 1] = machine.processor()
    facts[#facts + 1] = device.instruction_set()
    facts[#facts + 1] = ("%d threads"):format(device.threads())
    facts[#facts + 1] = total and machine.gibibytes(total)
  end
  print(("%-8s%s"):format(name, table.concat(facts, ", ")))
end
