local Processor = require("rille.models.image_processor")
local file = require("rille.images.file")
local images = require("tests.support.images")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function open(source, limits)
  return Processor.in_folder(images.folder()):open(source, images.FOLDER, "rows:1", limits or {})
end

local function bytes_of(name)
  return support.read(images.FOLDER .. "/" .. name)
end

-- One level of a byte is 0.015, and the reference is in f16.
function T.test_every_kind_of_file_gives_the_patches_of_transformers()
  local processor, count = Processor.in_folder(images.folder()), 0
  for key, expected in pairs(rille.safetensors.load(images.FOLDER .. "/reference.safetensors")) do
    local name = key:match("^patches%.(.*)")
    if name then
      local patches = processor:patches(processor:open(name, images.FOLDER, "", {}), "cpu")
      lu.assertEquals(patches.shape, expected.shape, name)
      local gap = (patches - expected:to("f32")):abs():max():item()
      lu.assertTrue(gap < 0.002, name .. " " .. gap)
      count = count + 1
    end
  end
  lu.assertEquals(count, 20)
end

-- The sizes that transformers' smart_resize gives, in cells of 28.
function T.test_sizes_round_to_even_and_keep_within_the_limits()
  local processor = setmetatable({ patch = 14, merge = 2, min_pixels = 3136, max_pixels = 1003520 },
    Processor)
  lu.assertEquals({ processor:grid(70, 98, {}) }, { 2, 4 })
  lu.assertEquals({ processor:grid(3000, 4000, {}) }, { 30, 41 })
  lu.assertEquals({ processor:grid(10, 20, {}) }, { 2, 3 })
  lu.assertEquals({ processor:grid(3000, 4000, { max_pixels = 784 }) }, { 1, 1 })
end

function T.test_every_way_to_give_an_image_gives_the_same()
  local path = require("rille.fs").absolute(images.FOLDER .. "/tiny.png")
  local pipe <close> = io.popen("base64 " .. support.quote(path))
  local url, digest = "data:image/png;base64," .. pipe:read("a"), open("tiny.png").digest
  for _, source in ipairs({ path, "file://" .. path, url, bytes_of("tiny.png"), { path = path },
    { bytes = bytes_of("tiny.png"), path = "gone" }, { image_url = { url = url } } }) do
    lu.assertEquals(open(source).digest, digest)
  end
  lu.assertNotEquals(open("tiny.png", { min_pixels = 300 }).digest, digest)
end

function T.test_what_cannot_be_read_is_refused_by_its_header()
  local function sized(width, height)
    local png = bytes_of("tiny.png")
    return png:sub(1, 16) .. string.pack(">I4I4", width, height) .. png:sub(25)
  end
  support.raises("rows:1: cannot read the image", open, "gone.png")
  support.raises("it is not a file", open, "/dev/zero")
  support.raises("convert it from WebP", open, "photo.webp")
  support.raises("is not a PNG, JPEG, GIF or BMP file", open, "rows.jsonl")
  support.raises("does not download", open, "https://example.invalid/a.png")
  support.raises("must be in base64", open, "data:image/png,x")
  support.raises("must be a path, bytes", open, 3)
  support.raises("16000 x 16000 pixels, and the limit", open, sized(16000, 16000))
  support.raises("at most 200 times", open, sized(1, 201))
  local large = support.temp_file(".png", "")
  require("rille.host.fs").truncate(large, 1 << 28)
  support.raises("over the limit of 134217728 bytes", open, large)
end

local function decode(bytes)
  return file.pixels(bytes, "it", 4, 4)
end

function T.test_a_file_that_is_cut_anywhere_is_refused()
  for _, name in ipairs({ "turned6.png", "turned.jpg", "progressive.jpg", "palette.gif",
    "rgb.bmp" }) do
    local bytes = bytes_of(name)
    for size = 1, #bytes - 8, 7 do
      local ok, problem = pcall(decode, bytes:sub(1, size))
      lu.assertFalse(ok, name .. " " .. size)
      lu.assertStrMatches(tostring(problem), "it: it.*")
    end
  end
end

function T.test_a_jpeg_whose_code_table_is_too_long_is_refused()
  local table_of_4080 = "\xFF\xC4" .. string.pack(">I2", 4099) .. "\x13" .. ("\xFF"):rep(4096)
  local bytes = bytes_of("progressive.jpg")
  support.raises("damaged", decode, bytes:sub(1, 2) .. table_of_4080 .. bytes:sub(3))
end

function T.test_a_colour_past_the_palettes_end_is_black_as_in_pillow()
  local indices = "\0\1\200\255"
  local expected = { 1, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
  local png = "\x89PNG\r\n\x1A\n"
  for _, chunk in ipairs({ string.pack(">c4I4I4c5", "IHDR", 4, 1, "\8\3"), "PLTE\1\2\3",
    "IDAT\x78\1\1\5\0\xFA\xFF\0" .. indices .. "sum.", "IEND" }) do
    png = png .. string.pack(">I4", #chunk - 4) .. chunk .. "sum."
  end
  local bmp = string.pack("<c10I4I4i4i4I2I2c24", "BM", 58, 40, 4, 1, 1, 8, "") .. "\3\2\1\0"
  local old_bmp = string.pack("<c10I4I4I2I2I2I2", "BM", 29, 12, 4, 1, 1, 8) .. "\3\2\1"
  for _, bytes in ipairs({ png, bmp .. indices, old_bmp .. indices }) do
    lu.assertEquals(file.pixels(bytes, "it", 1, 4):to_list(), expected)
  end
  support.raises("it lacks its palette", decode, bmp:sub(1, 10) .. "\1" .. bmp:sub(12) .. indices)
end

function T.test_no_other_format_reaches_a_decoder()
  support.raises("not a PNG, JPEG, GIF or BMP file", decode, "P5 1 1 255 x")
end

return T
