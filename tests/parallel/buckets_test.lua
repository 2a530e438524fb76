local lu = require("luaunit")
local T = {}

function T.test_sums_start_as_gradients_complete_and_take_zeros_for_unused_parameters()
  local results = rille.comm.threads(2, function(world)
    local rille, Buckets = require("rille"), require("rille.parallel.buckets")
    require("rille.ranks.meeting").comm = world
    local parameters, started = {}, {}
    for i, shape in ipairs({ { 5 }, { 300, 301 }, { 3, 7 }, { 300, 301 } }) do
      parameters[i] = rille.nn.parameter(rille.zeros(shape))
    end
    local buckets = Buckets.new(world, parameters)
    for i = 4, world.rank == 0 and 1 or 3, -1 do
      parameters[i].grad = rille.full(parameters[i].shape, i + 0.0 + world.rank)
      buckets:mark_ready(parameters[i])
      started[#started + 1] = #buckets:started_shapes()
    end
    buckets:finish()
    local sums = {}
    for i, parameter in ipairs(parameters) do
      sums[i] = { parameter.grad:min():item(), parameter.grad:max():item() }
    end
    return { started = started, sums = sums }
  end)
  lu.assertEquals(results[1].started, { 1, 1, 2, 3 })
  lu.assertEquals(results[2].started, { 1, 1 })
  for _, result in ipairs(results) do
    lu.assertEquals(result.sums, { { 1, 1 }, { 2, 2 }, { 7, 7 }, { 9, 9 } })
  end
end

return T
