local lu = require("luaunit")
local rille = require("rille")
local support = require("tests.support")
local tensors = require("tests.support.tensors")
local T = {}

local nn, optim = rille.nn, rille.optim
local PYTORCH = rille.safetensors.load("tests/fixtures/tensors/training.safetensors")

-- The network and the optimiser of tests/peers/make_tensor_fixtures.py.
local function start(schedule)
  local net = nn.sequential(nn.linear(5, 18), nn.layer_norm(18), nn.functional.gelu,
    nn.linear(18, 3))
  for _, weight in ipairs(net:parameters()) do
    weight:detach():copy_from(PYTORCH["start." .. weight.name])
  end
  return net, optim.adamw(net, { lr = 0.02, beta1 = 0.8, beta2 = 0.95, eps = 1e-6,
    weight_decay = 0.3, max_grad_norm = 1, schedule = optim.schedule(schedule, 12, 3) })
end

local function train(net, optimizer, steps)
  local figures = {}
  for step = 1, steps do
    local loss = nn.functional.cross_entropy(net(PYTORCH.inputs), PYTORCH.targets)
    local lr = optimizer:next_lr()
    loss:backward()
    figures[step] = { loss:item(), optimizer:step(), lr }
  end
  return rille.tensor(figures)
end

function T.test_training_follows_pytorch_under_each_schedule()
  for _, schedule in ipairs(require("rille.optim.schedules").names) do
    local net, optimizer = start(schedule)
    tensors.assert_close(train(net, optimizer, 12), PYTORCH[schedule .. ".steps"], 3e-6, schedule)
    for _, weight in ipairs(net:parameters()) do
      tensors.assert_close(weight, PYTORCH[schedule .. "." .. weight.name], 3e-6, weight.name)
      lu.assertNil(weight.grad)
    end
  end
end

function T.test_a_restored_optimiser_goes_on_to_the_same_bits()
  local folder = support.temp_path()
  local net, optimizer = start("cosine")
  train(net, optimizer, 5)
  optimizer:save(folder)
  local other_net, other = start("cosine")
  train(other_net, other, 7)
  for i, weight in ipairs(other.parameters) do
    weight:detach():copy_from(optimizer.parameters[i]:detach())
  end
  local version = other:version()
  other:restore(folder)
  lu.assertTrue(other:version() > version)
  tensors.assert_same_bits(train(other_net, other, 4), train(net, optimizer, 4))
end

function T.test_parameters_with_one_name_or_none_keep_their_own_moments()
  local function three()
    return optim.adamw({ nn.rms_norm(1), nn.rms_norm(2), rille.ones(3, { requires_grad = true }) })
  end
  local folder, saved, restored = support.temp_path(), three(), three()
  for i, weight in ipairs(saved.parameters) do
    weight.grad = rille.full({ i }, i)
  end
  saved:step()
  saved:save(folder)
  restored:restore(folder)
  for i, weight in ipairs(restored.parameters) do
    tensors.assert_close(restored:moments_of(weight), rille.full({ i }, 0.1 * i), 1e-6)
  end
  local stranger = optim.adamw(nn.rms_norm(1))
  support.raises("belongs to none of this optimiser's", stranger.restore, stranger, folder)
end

function T.test_a_gradient_that_is_not_finite_changes_nothing()
  local net, optimizer = start("constant")
  train(net, optimizer, 4)
  local before = net[1].weight:clone()
  for _, value in ipairs({ 0 / 0, math.huge }) do
    net[4].bias.grad = rille.tensor({ 0, value, 0 })
    support.raises("the gradient is not finite", optimizer.step, optimizer)
  end
  optimizer.lr = 0 / 0
  support.raises("lr must be a number from 0", optimizer.step, optimizer)
  tensors.assert_same_bits(net[1].weight, before)
  lu.assertEquals(optimizer.updates, 4)
end

function T.test_a_frozen_parameter_stays_and_a_repeated_one_moves_once()
  local frozen, moving = nn.parameter(rille.ones(1, 1)), nn.parameter(rille.ones(1, 1))
  local optimizer = optim.adamw({ frozen, moving, moving }, { lr = 0.5, weight_decay = 1 })
  frozen.requires_grad = false
  optimizer:step()
  lu.assertEquals({ frozen:item(), moving:item() }, { 1, 0.5 })
end

return T
