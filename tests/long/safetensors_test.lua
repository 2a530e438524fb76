local lu = require("luaunit")
local rille = require("rille")
local support = require("tests.support")
local T = {}

local READ_BACK = [[
import json, sys
from safetensors.torch import load_file
tensors = load_file(sys.argv[1])
print(json.dumps({name: [str(t.dtype), t.tolist()] for name, t in tensors.items()}))
]]

function T.test_python_reads_what_rille_writes()
  local python = os.getenv("RILLE_TEST_PYTHON")
  lu.skipIf(python == nil, "RILLE_TEST_PYTHON is not set")
  local written = { scalar = rille.tensor(0.1), empty = rille.zeros(2, 0) }
  local expected = { scalar = { "torch.float32", written.scalar:item() } }
  expected.empty = { "torch.float32", { {}, {} } }
  for dtype, name in pairs({ bool = "bool", u8 = "uint8", i8 = "int8", i16 = "int16", i32 = "int32",
    i64 = "int64", f16 = "float16", bf16 = "bfloat16", f32 = "float32" }) do
    written[dtype] = (rille.arange(57):reshape(19, 3) * 1.7):to(dtype):pack()
    expected[dtype] = { "torch." .. name, written[dtype]:to_table() }
  end
  local path = support.temp_path(".safetensors")
  rille.safetensors.write(path, written)
  local command = { support.quote(python), "-c", support.quote(READ_BACK), support.quote(path) }
  local pipe <close> = assert(io.popen(table.concat(command, " ")))
  lu.assertEquals(rille.json.decode(pipe:read("a")), expected)
end

return T
