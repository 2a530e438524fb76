-- The images, rows and model that tests/peers/images.py wrote.
local fs = require("rille.fs")
local support = require("tests.support")
local training = require("tests.support.training")
local M = {}

M.FOLDER = "tests/fixtures/images"
M.ROWS = M.FOLDER .. "/rows.jsonl"

-- The folder of the tiny Qwen2.5-VL, with a tokenizer that has the tokens of images.
function M.folder()
  local folder = support.temp_path()
  fs.make_folder(folder)
  for _, source in ipairs({ training.folder("qwen2_5_vl"), M.FOLDER .. "/model" }) do
    for _, name in ipairs(fs.list(source)) do
      support.write(folder .. "/" .. name, support.read(source .. "/" .. name))
    end
  end
  return folder
end

-- The rows of a file as samples.
function M.samples(model, path, options)
  local dataset, samples = require("rille.data").open(path or M.ROWS), {}
  local prompts = require("rille.inputs.prompts").new(dataset, model.tokenizer, options or {},
    model.network.image_processor)
  for i = 1, #dataset do
    local row = dataset:row(i)
    samples[i] = prompts:tokens(row)
    samples[i].ids = model.tokenizer:encode(row.completion or "")
  end
  return samples
end

-- How often `action` runs the vision tower.
function M.count_encodings(action, ...)
  local count = 0
  training.with_patch(function(hooks)
    hooks:wrap("model.image", function(inner, ...)
      count = count + 1
      return inner(...)
    end)
  end, action, ...)
  return count
end

return M
