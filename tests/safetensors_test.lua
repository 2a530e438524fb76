local lu = require("luaunit")
local rille = require("rille")
local safetensors = require("rille.safetensors")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local function file_of(header, data)
  return support.temp_file(".safetensors", string.pack("<s8", header) .. (data or ""))
end

local function entry(name, dtype, shape, offsets)
  return ('"%s":{"dtype":"%s","shape":%s,"data_offsets":%s}'):format(name, dtype, shape, offsets)
end

local function assert_refused(path, part)
  local ok, problem = pcall(safetensors.load, path)
  lu.assertTrue(not ok and rille.errors.is_failure(problem), part .. ": " .. tostring(problem))
  lu.assertStrContains(problem.message, path)
  lu.assertStrContains(problem.message, part)
end

function T.test_every_dtype_and_layout_comes_back()
  local _, randn = tensors.draws("files")
  local path = support.temp_path("/new/folder.safetensors")
  local written = { scalar = randn(), empty = randn(0, 3), packed = randn(19, 5):pack(),
    turned = randn(3, 4):t(), large = randn(1100, 1001), ["é \"\n"] = randn(1) }
  for dtype in ("bool u8 i8 i16 i32 i64 f16 bf16"):gmatch("%S+") do
    written[dtype] = (randn(3) * 50):to(dtype)
  end
  safetensors.write(path, written)
  local read = safetensors.load(path)
  lu.assertEquals(rille.json.keys(read), rille.json.keys(written))
  for name, tensor in pairs(written) do
    tensors.assert_same_bits(read[name], tensor, name)
  end
  local file <close> = safetensors.open(path)
  local target = rille.empty(1100, 1001, { packed = true, dtype = "bf16" })
  file:read_into("large", target)
  tensors.assert_same_bits(target, written.large:to("bf16"))
  support.raises("turned is [4, 3], where the model needs [1100, 1001]", file.read_into, file,
    "turned", target)
  support.raises("has no tensor absent", file.read, file, "absent")
  file:close()
end

function T.test_the_bytes_of_a_small_file()
  local path = support.temp_path()
  safetensors.write(path, {
    { name = "a", tensor = rille.tensor({ 1, -2 }), dtype = "bf16" },
    { name = "b", tensor = rille.tensor(7, "i32") },
  })
  local header, data = string.unpack("<s8", support.read(path))
  lu.assertEquals(#header % 8, 0)
  lu.assertEquals(support.read(path):sub(data), "\7\0\0\0\x80\x3f\0\xc0")
  lu.assertEquals(rille.json.decode(header), {
    __metadata__ = { format = "pt" },
    a = { dtype = "BF16", shape = { 2 }, data_offsets = { 4, 8 } },
    b = { dtype = "I32", shape = {}, data_offsets = { 0, 4 } },
  })
end

function T.test_a_header_needs_no_padding_order_or_metadata()
  local path = file_of(("{%s,%s,%s}"):format(entry("late", "I16", "[]", "[1,3]"),
    entry("none", "F32", "[0]", "[1,1]"), entry("early", "BOOL", "[1]", "[0,1]")), "\2\1\1")
  local read = safetensors.load(path)
  lu.assertEquals({ read.early:item(), read.none.shape, read.late:item() }, { true, { 0 }, 257 })
  lu.assertEquals(safetensors.load(file_of("{}")), {})
end

function T.test_each_fault_of_a_header_is_named()
  local good = entry("a", "U8", "[4]", "[0,4]")
  for _, case in ipairs({
    { "do not fit", entry("a", "F32", "[4]", "[0,4]") },
    { "do not fit", entry("a", "U8", "[4]", "[4,0]") },
    { "overlaps", good .. "," .. entry("b", "U8", "[2]", "[2,4]") },
    { "leaves a gap", entry("a", "U8", "[3]", "[1,4]") },
    { "1 byte follows the last tensor", entry("a", "U8", "[3]", "[0,3]") },
    { "cut off at 4 of 5 bytes", entry("a", "U8", "[5]", "[0,5]") },
    { "duplicate", good .. "," .. good },
    { "unknown dtype u8", entry("a", "u8", "[4]", "[0,4]") },
    { "a is U32, which rille cannot read", entry("a", "U32", "[1]", "[0,4]") },
    { "needs a dtype, a shape and two data_offsets", entry("a", "U8", "[-2,-2]", "[0,4]") },
    { "needs a dtype", entry("a", "U8", "[4.5]", "[0,4]") },
    { "needs a dtype", entry("a", "U8", "4", "[0,4]") },
    { "needs a dtype", entry("a", "U8", "[4]", "[0,4,4]") },
    { "needs a dtype", '"a":{"shape":[4],"data_offsets":[0,4]}' },
    { "needs a dtype", '"a":null' },
    { "2^40 elements", entry("a", "U8", "[4611686018427387905,4]", "[0,4]") },
    { "over 8 axes", entry("a", "U8", "[1,1,1,1,1,1,1,1,4]", "[0,4]") },
    { "__metadata__ must map names to strings", good .. ',"__metadata__":{"step":1}' },
    { "", good .. "," },
    { "", entry("\xff", "U8", "[4]", "[0,4]") },
  }) do
    assert_refused(file_of("{" .. case[2] .. "}", "1234"), case[1])
  end
end

function T.test_what_is_no_safetensors_file_is_named()
  assert_refused(support.temp_path(), "No such file")
  assert_refused("tests", "Is a directory")
  assert_refused(support.temp_file("", "version https://git-lfs.github.com/spec/v1\n"), "LFS")
  assert_refused(support.temp_file("", "<!DOCTYPE html><html>"), "not a safetensors file")
  assert_refused(file_of("[]"), "not a safetensors file")
  for _, length in ipairs({ 100000001, -1 }) do
    assert_refused(support.temp_file("", string.pack("<i8", length) .. "{}"), "over 100000000")
  end
end

function T.test_a_file_cut_off_anywhere_says_so()
  local path = support.temp_path()
  safetensors.write(path, { a = rille.ones(3), b = rille.ones(100000) })
  local bytes = support.read(path)
  local open <close> = safetensors.open(path)
  for size = 0, 200 do
    assert_refused(support.write(path, bytes:sub(1, size)), "cut off")
  end
  support.raises(path .. ": the file ends too soon", open.read, open, "b")
end

function T.test_a_failed_write_leaves_the_old_file()
  local path, one = support.temp_file("", "old"), rille.ones(1)
  support.raises("the name a is used twice", safetensors.write, path,
    { { name = "a", tensor = one }, { name = "a", tensor = one } })
  support.raises("entry a needs a name, a tensor", safetensors.write, path, { a = 1 })
  local _ <close> = tensors.patched(function(hooks)
    hooks:replace("op.copy", function() error("half way") end)
  end)
  support.raises("half way", safetensors.write, path, { a = one, b = one:expand(2) })
  lu.assertEquals({ support.read(path), rille.fs.exists(path .. ".partial") }, { "old", false })
end

return T
