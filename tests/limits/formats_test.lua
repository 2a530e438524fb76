-- Whole files, JSON, safetensors, series, indexed data and images.
local format = require("rille.data.indexed.format")
local fs = require("rille.fs")
local limits = require("tests.support.limits")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function reading(module, name)
  return ("require('rille.%s').%s((...))"):format(module, name or "read")
end

-- A file that takes no room on the disk past its start.
local function sparse(start, size, path)
  path = support.write(path or support.temp_path(), start)
  fs.truncate(path, size)
  return path
end

function T.test_a_whole_file_that_is_huge_or_endless()
  limits.refused("is over the limit of 1073741824 bytes", reading("fs"), sparse("", 10 << 30))
  limits.refused("/dev/zero is over the limit of 268435456 bytes", reading("fs"), "/dev/zero")
  limits.refused("is over the limit of 268435456 bytes", reading("json"), sparse("[", 1 << 29))
end

function T.test_json_that_is_deep_or_wide()
  for _, depth in ipairs({ 201, 1000000 }) do
    limits.refused(depth == 201 and "deeper than 200 levels" or "maximum parsing depth",
      reading("json"), support.temp_file("", ("["):rep(depth) .. ("]"):rep(depth)))
  end
  lu.assertEquals(limits.accepted([[
    local members = {}
    for index = 1, 50000 do members[index] = ('"%d":{"%d":0}'):format(index, index) end
    local json = require("rille.json")
    return #json.keys(json.decode("{" .. table.concat(members, ",") .. "}"))]]), "50000")
end

function T.test_json_that_outgrows_memory_is_not_called_invalid()
  limits.refused("out of memory for 12000003 bytes of JSON", reading("json"),
    support.temp_file("", "[" .. ("{},"):rep(4000000) .. "0]"))
end

function T.test_safetensors_that_claim_too_much()
  local load = reading("safetensors", "load")
  local function claiming(shape, bytes)
    return support.temp_file("", string.pack("<s8",
      ('{"w":{"dtype":"U8","shape":[%s],"data_offsets":[0,%d]}}'):format(shape, bytes)))
  end
  limits.refused("over 100000000 bytes", load, sparse(string.pack("<i8", 1 << 30) .. "{", 1 << 31))
  limits.refused("over 8 axes or 2^40 elements", load, claiming("4294967296,4294967296", 0))
  limits.refused("over 8 axes or 2^40 elements", load, claiming(("1,"):rep(8) .. "1", 1))
  limits.refused("is cut off at 0 of", load, claiming(1 << 39, 1 << 39))
  local pipe = support.temp_path()
  assert(os.execute("mkfifo " .. pipe))
  limits.refused("it is a device, a pipe or a socket", load, pipe)
end

function T.test_series_that_claim_too_much()
  local function array(shape)
    return support.temp_file("",
      "\x93NUMPY\1\0" .. string.pack("<s2", "{'descr': '<f4', 'shape': (" .. shape .. ")}"))
  end
  limits.refused("limit of 268435456 values", reading("series.npy"), array("65536, 65536"))
  limits.refused("has 0 bytes of values", reading("series.npy"), array("16384, 16384"))
  limits.refused("longer than 65536", reading("series.npy"),
    sparse("\x93NUMPY\2\0\0\0\0\x40", 1 << 31))
  limits.refused("limit of 4294967296 bytes", reading("series.ts"), sparse("@data\n", 1 << 33))
  limits.refused("over 64 values for each byte", reading("series.ts"),
    support.temp_file("", "@data\n" .. ("1,"):rep(16000) .. "1" .. (":"):rep(16000)))
end

function T.test_indexed_data_that_claims_too_much()
  local prefix = support.temp_path()
  local function claiming(count, length)
    support.write(format.stem(prefix, "input_ids") .. ".idx", string.pack(format.HEADER .. "i4i8i8",
      format.MAGIC, format.VERSION, 4, count, 1, length, 0, count))
    return "require('rille.data').open((...)):row(1)", prefix
  end
  sparse("", 1 << 33, format.stem(prefix, "input_ids") .. ".bin")
  limits.refused("it is cut short", claiming(1 << 60, 1))
  limits.refused("a row is over the limit of 268435456 bytes", claiming(1, 1 << 30))
end

-- A zlib stream of zeros, 2,064 for each 13 bytes: one literal, and then copies of 258.
local function deflated_zeros(periods)
  local bits = "110" .. "00110000" .. ("11000101" .. "00000"):rep(16) .. ("0"):rep(13)
  local bytes = bits:gsub("........", function(byte)
    return string.char(tonumber(byte:reverse(), 2))
  end)
  return "\x78\1" .. bytes:sub(1, 2) .. bytes:sub(3, 15):rep(periods) .. bytes:sub(3) .. "sum."
end

function T.test_a_png_is_inflated_no_further_than_its_pixels_need()
  local function decoding(periods)
    local png = "\x89PNG\r\n\x1A\n"
    for _, chunk in ipairs({ string.pack(">c4I4I4Bc4", "IHDR", 2, 2, 8, ""),
      "IDAT" .. deflated_zeros(periods), "IEND" }) do
      png = png .. string.pack(">I4", #chunk - 4) .. chunk .. "sum."
    end
    return "return require('rille.images.file').pixels(rille.fs.read((...)), 'it', 2, 2):numel()",
      support.temp_file(".png", png)
  end
  lu.assertEquals(limits.accepted(decoding(1)), "12")
  limits.refused("inflates to more than its pixels need", decoding(1 << 19))
end

return T
