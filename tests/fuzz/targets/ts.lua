-- Both .ts and .tsf files, which share their lines and values.
local series = require("rille.series")
local terminal = require("rille.terminal")
local ts = require("rille.series.ts")
local tsf = require("rille.series.tsf")

local SEEDS = {
  "# note\n@problemName p\n@univariate false\n@dimensions 2\n@equalLength true\n@seriesLength 3\n"
    .. "@classLabel true a b\n@data\n1,2,3:4,?,6:a\n-1.5e3,NaN,0:7,8,9:b\n",
  "@missing true\r\n@equalLength false\r\n@targetLabel true\r\n@data\r\n1,2::3:.5\r\n4:5,6:7:1\r\n",
  "@timeStamps true\n@classLabel true x\n@data\n(0,1),(1,2):(5,?):x\n(2,3):(1,1), (2,2):x\n",
  "@timeStamps true\n@data\n(2020-02-29 10:00:00,1),(2020-03-01T00:00:01.5+01:00,2),(1/2/2021,3)\n",
  "@relation r\n@attribute name string\n@attribute start date\n@frequency daily\n@missing true\n"
    .. "@equallength true\n@data\nT1:2020-01-01 00-00-00:1,?,3\nT2:2020-01-01 00-00-00:4,5,6\n",
}

return {
  words = { "@data\n", "@classLabel true a\n", "@targetLabel true\n", "@timeStamps true\n",
    "@univariate true\n", "@equalLength true\n", "@dimension 1\n", "@attribute n numeric\n", "true",
    "false", ":", ",", "?", "(", ")", "\n", "\r", " ", "#", "%", "\u{FEFF}", "inf", "nan", "3.4e38",
    "-", "/", ".", "T", "Z", " PM", "0000-00-00", "24:60:60" },
  seeds = function() return SEEDS end,
  read = function(input, path)
    local warn = terminal.warn
    local _ <close> = setmetatable({}, { __close = function() terminal.warn = warn end })
    terminal.warn = function() end
    for _, case in ipairs(input:find("@attribute") and { tsf.read(path) } or ts.read(path)) do
      series.filled(case.values):sum():item()
    end
  end,
}
