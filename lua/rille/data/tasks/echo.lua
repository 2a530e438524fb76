local WORDS = [[
  apple bridge candle desert engine forest garden hammer island jacket kitten ladder market needle
  orange pencil queen river silver table uncle valley window yellow zebra anchor basket castle
  doctor eagle farmer guitar harbor insect jungle kitchen lemon mirror number ocean pepper rabbit
  school tiger violin winter animal butter circle dragon finger honey letter monkey planet rocket
  summer ticket water bottle cloud flower horse music paper stone train wheel bread chair
]]

--- One word, to be said back with nothing around it.
---@type rille.data.Task
return {
  reward = "exact",
  rows = function()
    local rows = {}
    for word in WORDS:gmatch("%a+") do
      rows[#rows + 1] = { prompt = ('Reply with only the word "%s".'):format(word), answer = word }
    end
    return rows
  end,
}
