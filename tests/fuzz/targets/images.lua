local file = require("rille.images.file")
local support = require("tests.support")

local NAMES = { "bits.png", "l.png", "la.png", "palette.png", "rgba.png", "tiny.png", "turned6.png",
  "cmyk.jpg", "progressive.jpg", "turned.jpg" }
local GIF = "GIF89a\2\0\2\0\x80\0\0\0\0\0\xFF\xFF\xFF!\xF9\4\1\0\0\0\0,\0\0\0\0\2\0\2\0\0"
  .. "\2\3\x44\2\5\0;"
local BMP = string.pack("<c2I4I4I4I4i4i4I2I2c24", "BM", 70, 0, 54, 40, 2, 2, 1, 24, "")
  .. ("\1\2\3\4"):rep(4)
local MOST_PIXELS = 1 << 20 -- more are allowed, but take long

return {
  words = { "IHDR", "PLTE", "tRNS", "IDAT", "IEND", "CgBI", "eXIf", "Exif\0\0", "II*\0", "\xFF\xC2",
    "\xFF\xC4", "\xFF\xDA", "\xFF\xD9" },
  seeds = function()
    local seeds = { GIF, BMP }
    for _, name in ipairs(NAMES) do
      seeds[#seeds + 1] = support.read("tests/fixtures/images/" .. name)
    end
    return seeds
  end,
  read = function(input)
    local height, width = file.size(input, "image")
    if height * width <= MOST_PIXELS then
      file.pixels(input, "image", 5, 7)
    end
  end,
}
