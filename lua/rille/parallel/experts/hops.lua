local errors = require("rille.errors")
local plural = require("rille.plural")
local shapes = require("rille.tensor.shapes")

--- What both kinds of dispatch are made of.
---@class rille.parallel.experts.hops
local M = {}

--- One all-to-all on the way of the tokens.
---@class rille.ExpertHop
---@field rows integer How many there are before it.
---@field picked rille.Tensor Those that are sent, by destination.
---@field send_counts integer[]
---@field receive_counts integer[]

--- For each of `count` places, the tokens that have an expert there.
---@param choices integer[][]
---@param count integer
---@param place_of fun(expert: integer): integer|false
---@return integer[][] lists, integer[] sizes
function M.tokens_by(choices, count, place_of)
  local lists, sizes = {}, {}
  for place = 1, count do
    lists[place], sizes[place] = {}, 0
  end
  for token, row in ipairs(choices) do
    for _, expert in ipairs(row) do
      local place = expert >= 0 and place_of(expert)
      if place and lists[place][sizes[place]] ~= token - 1 then
        sizes[place] = sizes[place] + 1
        lists[place][sizes[place]] = token - 1
      end
    end
  end
  return lists, sizes
end

--- Some lists, joined into one index.
---@param lists integer[][]
---@param device string
---@return rille.Tensor
function M.index_of(lists, device)
  local joined = {}
  for _, list in ipairs(lists) do
    table.move(list, 1, #list, #joined + 1, joined)
  end
  return rille.tensor(joined, { dtype = "i64", device = device })
end

--- Refuses anything but a matrix of so many rows.
---@param what string
---@param x any
---@param rows integer
function M.check_rows(what, x, rows)
  if not rille.is_tensor(x) or x:dim() ~= 2 or #x ~= rows then
    errors.fail("%s must be a matrix of %s, not %s", what, plural(rows, "row"),
      rille.is_tensor(x) and shapes.text(x.shape) or type(x))
  end
end

--- Sends rows over a hop.
---@param world rille.Communicator
---@param hop rille.ExpertHop
---@param x rille.Tensor
---@return rille.Tensor arrived, integer[]? receive_counts
function M.take(world, hop, x)
  local arrived, counts = world:all_to_all(x:detach():index_select(1, hop.picked),
    { send_counts = hop.send_counts, receive_counts = hop.receive_counts })
  return arrived --[[@as rille.Tensor]], counts
end

--- Sends a row back for each that arrived. A token's are summed in f32, in their order, and rounded
--- once.
---@param world rille.Communicator
---@param hop rille.ExpertHop
---@param y rille.Tensor
---@param weights? rille.Tensor For each row that comes back.
---@return rille.Tensor
function M.take_back(world, hop, y, weights)
  local back = world:all_to_all(y,
    { send_counts = hop.receive_counts, receive_counts = hop.send_counts })
  return rille.zeros(hop.rows, y:size(2), { dtype = "f32", device = y.device })
    :index_add(1, hop.picked, weights and back * weights or back):to(y.dtype)
end

return M
